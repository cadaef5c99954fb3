//! The files that a pipeline's worker gets and leaves: its items, its inputs and its output.

use std::ffi::OsString;
use std::io::Read;

use crate::error::{Context, Error, Result};
use crate::fs::{self, Dir};
use crate::run::working::Working;

const MAX_OUTPUT_BYTES: u64 = 16 << 20;

/// Puts them in the slot's scratch space, and returns the variables that name them.
pub(super) fn provide(working: &Working) -> Result<Vec<(String, OsString)>> {
    let run = &working.run;
    let folder = working.lease().tmp().join(".pipeline");
    let Some(handover) = &run.request.options.handover else { return Ok(Vec::new()) };
    let [items, inputs, output] = ["items", "inputs", "output"].map(|it| folder.join(it));
    fs::remove_all(&folder).and_then(|()| fs::own_dir(&inputs))?;
    let list: String = handover.items.iter().flat_map(|item| [item, "\0"]).collect();
    fs::replace(&items, list.as_bytes()).and_then(|()| fs::replace(&output, b""))?;
    for name in &handover.inputs {
        let kept = run.runtime.site.pipeline_output(&handover.pipeline, name);
        std::fs::copy(&kept, inputs.join(name)).at("copy", &kept)?;
    }
    let seen = working.lease().view().tmp.join(".pipeline");
    let variables =
        [("TREEGATE_ITEMS", "items"), ("TREEGATE_INPUTS", "inputs"), ("TREEGATE_OUTPUT", "output")];
    Ok(variables.map(|(name, file)| (name.to_owned(), seen.join(file).into())).into())
}

/// Keeps the output with the run. If this attempt has written none, that of the one before stays.
pub(super) fn collect(working: &Working) -> Result<()> {
    let run = &working.run;
    if run.request.options.handover.is_none() {
        return Ok(());
    }
    // The worker can put a link in the place of either, which a handle does not follow.
    let Some(folder) = Dir::open(&working.lease().tmp())?.child(b".pipeline")? else {
        return Ok(());
    };
    let wrong = |problem| Err(Error::worker_failed(format!("its TREEGATE_OUTPUT {problem}")));
    match folder.stat(b"output")? {
        None => return Ok(()),
        Some(stat) if stat.kind != fs::FileKind::File => {
            return wrong("is no plain file; write to it");
        }
        Some(_) => {}
    }
    let (mut output, file) = (Vec::new(), folder.open_file(b"output")?);
    file.take(MAX_OUTPUT_BYTES + 1)
        .read_to_end(&mut output)
        .at("read", folder.path_of(b"output"))?;
    match output.len() as u64 {
        0 => Ok(()),
        1..=MAX_OUTPUT_BYTES => {
            fs::own_dir(&run.slots.logs)?;
            fs::replace_durably(&run.runtime.site.step_output(run.id()), &output)
        }
        _ => wrong("is larger than the limit of 16 MiB; put such data in the project's files"),
    }
}
