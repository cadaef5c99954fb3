//! Files: locks, durable writes, and operations that never follow a link.

mod content;
mod copy;
mod dir;
pub(crate) mod fault;
mod layers;
mod lock;
mod overwrite;
mod resolve;
mod share;
mod stamp;
mod versioned;
mod watch;
mod write;

pub(crate) use content::Content;
pub(crate) use copy::{CopyRules, copy_tree, disk_use, has_at_most, is_installation, open_up};
pub(crate) use dir::{Dir, MAX_OPEN_LEVELS, remove_all};
pub(crate) use layers::{
    find_in, hides, is_opaque, make_transparent, merge_layers, merged_at, white_out,
};
pub(crate) use lock::Lock;
pub(crate) use overwrite::{Overwriter, copy_with_time};
pub(crate) use resolve::{as_written, canonical, links_on_the_way, resolve};
pub(crate) use share::{create_new, open_shared};
pub(crate) use stamp::{FileKind, Stamp, Stat, Time, boot_id, settle};
pub(crate) use versioned::{Stored, read_versioned, replace_versioned};
pub(crate) use watch::{WatchId, Watcher};
pub(crate) use write::{
    list, own_dir, read, read_json, remove_file, replace, replace_durably, replace_json, sync_all,
};

/// True where Linux's own means, such as overlays and inotify, are not used.
pub(crate) const PORTABLE: bool = cfg!(any(not(target_os = "linux"), feature = "_portable"));
