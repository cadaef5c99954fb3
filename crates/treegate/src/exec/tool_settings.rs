//! The user's settings for package managers and git, as a confined command finds them.
//!
//! The same files name mirrors and hold logins. So the command gets a copy without the logins, and without the user's
//! proxy, which only treegate's own can reach. A file that `readable` names is shown as it is.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use regex::bytes::Regex;

use super::environment::Environment;
use super::mounts::{Access, Mounts};
use super::usual::{Usual, named_by};
use crate::error::Result;
use crate::fs;
use crate::net::{Destination, without_passwords};
use crate::secret::{self, Secret};

#[derive(Clone, Copy)]
enum Form {
    Lines,
    Toml,
    /// Beside its tools it has variables and scripts, which can hold any secret.
    Mise,
    Maven,
    /// Its other keys are the user's own, and are where passwords for signing and publishing go.
    Gradle,
}

#[derive(Clone, Copy)]
enum Variable {
    None,
    /// It names the file.
    File(&'static str),
    /// It names the file's folder.
    Folder(&'static str),
}

const FILES: &[(Usual, Variable, Form)] = &[
    (Usual::Home(".bunfig.toml"), Variable::None, Form::Toml),
    (Usual::Home(".cargo/config"), Variable::Folder("CARGO_HOME"), Form::Toml),
    (Usual::Home(".cargo/config.toml"), Variable::Folder("CARGO_HOME"), Form::Toml),
    (Usual::Home(".condarc"), Variable::File("CONDARC"), Form::Lines),
    (Usual::Home(".gradle/gradle.properties"), Variable::Folder("GRADLE_USER_HOME"), Form::Gradle),
    (Usual::Home(".m2/settings.xml"), Variable::None, Form::Maven),
    (Usual::Home(".m2/toolchains.xml"), Variable::None, Form::Lines),
    (Usual::Home(".npmrc"), Variable::File("NPM_CONFIG_USERCONFIG"), Form::Lines),
    (Usual::Home(".pip/pip.conf"), Variable::File("PIP_CONFIG_FILE"), Form::Lines),
    (Usual::Home(".yarnrc"), Variable::None, Form::Lines),
    (Usual::Home(".yarnrc.yml"), Variable::None, Form::Lines),
    (Usual::Home("Library/Application Support/go/env"), Variable::File("GOENV"), Form::Lines),
    (Usual::Config("go/env"), Variable::File("GOENV"), Form::Lines),
    (Usual::Config("mise/config.toml"), Variable::File("MISE_GLOBAL_CONFIG_FILE"), Form::Mise),
    (Usual::Config("pip/pip.conf"), Variable::File("PIP_CONFIG_FILE"), Form::Lines),
    (Usual::Config("pnpm/rc"), Variable::None, Form::Lines),
    (Usual::Config("uv/uv.toml"), Variable::File("UV_CONFIG_FILE"), Form::Toml),
];

/// Those that hold for every project beneath their folder.
const ABOVE_A_PROJECT: &[(&str, Form)] =
    &[(".cargo/config.toml", Form::Toml), (".mise.toml", Form::Mise), ("mise.toml", Form::Mise)];

/// The system's files that can name a mirror.
const OF_SYSTEM: &[&str] =
    &["/etc/npmrc", "/etc/pip.conf", "/etc/uv/uv.toml", "/etc/maven/settings.xml"];

pub(crate) struct ToolSettings(Vec<File>);

struct File {
    real: PathBuf,
    /// Where the command looks for it.
    place: PathBuf,
    /// The variable that leads the command elsewhere.
    variable: Option<&'static str>,
    cleaned: Vec<u8>,
    /// Whether the real file can be shown, where nothing else is possible.
    is_harmless: bool,
}

impl ToolSettings {
    /// `root` is that of the checkout, and `git` the text of the global settings that git is to have.
    pub fn of_user(root: &Path, git: Vec<u8>) -> Self {
        let mut files: Vec<_> = FILES.iter().filter_map(|it| File::read(*it)).collect();
        for folder in root.ancestors().skip(1) {
            for (name, form) in ABOVE_A_PROJECT {
                let place = folder.join(name);
                if !place.is_symlink() && files.iter().all(|it| fs::canonical(&it.real) != place) {
                    files.extend(File::at(place.clone(), place, None, *form));
                }
            }
        }
        files.extend(Usual::Home(".gitconfig").path().map(|place| File {
            real: place.clone(),
            place,
            variable: Some("GIT_CONFIG_GLOBAL"),
            cleaned: git,
            is_harmless: false,
        }));
        Self(files)
    }

    /// The registries that these files and the system's name.
    pub fn mirrors(&self) -> Vec<Destination> {
        let users = self.0.iter().filter(|it| !it.place.ends_with(".gitconfig"));
        let of_system = OF_SYSTEM.iter().filter_map(|path| {
            let form = if path.ends_with(".xml") { Form::Maven } else { Form::Lines };
            Some(form.clean(&std::fs::read(path).ok()?))
        });
        let texts = users.map(|it| it.cleaned.clone()).chain(of_system);
        texts.flat_map(|it| Destination::registries_in(&it.to_str_lossy())).collect()
    }

    /// What the copies have to keep, such as a token in the path of a mirror.
    pub fn secrets(&self) -> Vec<Secret> {
        let in_file = |it: &File| secret::in_file(&it.place.to_string_lossy(), &it.cleaned);
        self.0.iter().flat_map(in_file).collect()
    }

    /// What Cargo is to find in a home of its own.
    pub(super) fn of_cargo(&self) -> Option<&[u8]> {
        let is_cargos = |it: &&File| it.place.parent() == cargo_home().as_deref();
        self.0.iter().rfind(is_cargos).map(|it| &it.cleaned[..])
    }

    /// The copies are made in `folder`. Unless the sandbox `can_mount`, variables lead to them.
    pub fn provide(
        &self,
        folder: &Path,
        can_mount: bool,
        mounts: &mut Mounts,
        environment: &mut Environment,
    ) -> Result<()> {
        fs::own_dir(folder)?;
        for (number, file) in self.0.iter().enumerate() {
            let parent = file.place.with_file_name("");
            let place = fs::canonical(&parent).join(file.place.file_name().unwrap_or_default());
            mounts.keep_links_to(&parent);
            if !mounts.hides(&place)
                || file.real == file.place && !mounts.hides(&fs::canonical(&place))
            {
                continue;
            }
            let copy = folder
                .join(format!("{number}-{}", place.file_name().unwrap_or_default().display()));
            if std::fs::read(&copy).ok().as_ref() != Some(&file.cleaned) {
                fs::replace(&copy, &file.cleaned)?;
            }
            match file.variable {
                _ if can_mount => mounts.show(&copy, &place, Access::Read),
                Some(variable) => {
                    mounts.set(&copy, Access::Read);
                    environment.set(variable, copy);
                }
                None if file.is_harmless => mounts.reveal(&file.real),
                None => {}
            }
        }
        Ok(())
    }
}

fn cargo_home() -> Option<PathBuf> {
    named_by("CARGO_HOME").or(Usual::Home(".cargo").path())
}

impl File {
    fn read((usual, variable, form): (Usual, Variable, Form)) -> Option<Self> {
        let place = usual.path_in_home()?;
        let (real, place, variable) = match variable {
            Variable::None => (usual.path()?, place, None),
            Variable::File(name) => {
                let named = named_by(name).or_else(|| named_by(&name.to_lowercase()));
                (named.or(usual.path())?, place, Some(name))
            }
            Variable::Folder(name) => {
                let moved = named_by(name).zip(place.file_name()).map(|(it, name)| it.join(name));
                let place = moved.unwrap_or(place);
                (place.clone(), place, None)
            }
        };
        Self::at(real, place, variable, form)
    }

    fn at(
        real: PathBuf,
        place: PathBuf,
        variable: Option<&'static str>,
        form: Form,
    ) -> Option<Self> {
        let text = std::fs::read(&real).ok()?;
        let is_harmless = secret::in_file("", &text).is_empty()
            && without_passwords(&text).len() == text.len()
            && !text.contains_str("<server");
        Some(Self { real, place, variable, cleaned: form.clean(&text), is_harmless })
    }
}

impl Form {
    fn clean(self, text: &[u8]) -> Vec<u8> {
        let text = without_passwords(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text));
        match self {
            Self::Lines => lines_where(&text, is_plain),
            Self::Gradle => lines_where(&text, |key| {
                is_plain(key)
                    && ["android.", "kotlin.", "org.gradle."].iter().any(|it| key.starts_with(it))
            }),
            Self::Toml | Self::Mise => {
                let mut table: toml::Table = toml::from_slice(&text).unwrap_or_default();
                let is_mises = |key: &str| {
                    ["alias", "plugins", "settings", "tool_alias", "tools"].contains(&key)
                };
                table.retain(|key, _| matches!(self, Self::Toml) || is_mises(key));
                clean_table(&mut table);
                table.to_string().into_bytes()
            }
            Self::Maven => clean_maven(&text).unwrap_or_default(),
        }
    }
}

/// Whether a setting is neither a login nor a proxy. Go's `GOPROXY` and `GOPRIVATE` are about registries.
fn is_plain(key: &str) -> bool {
    let lower = key.to_ascii_lowercase();
    ["gonoproxy", "goprivate", "goproxy"].contains(&&*lower)
        || key.starts_with('@') && key.ends_with(":registry")
        || !secret::is_named_as_secret(key) && !lower.contains("proxy") && !key.starts_with("//")
}

fn lines_where(text: &[u8], is_wanted: impl Fn(&str) -> bool) -> Vec<u8> {
    let mut kept = Vec::new();
    // A value can go on in lines that are indented further than its key.
    let mut dropped_at = None;
    for bytes in text.lines_with_terminator() {
        let line = bytes.to_str_lossy();
        let indent = line.len() - line.trim_start().len();
        let mut words = line.split_whitespace().map(|it| it.split('=').next().unwrap_or_default());
        let key = words.next().unwrap_or_default().trim_matches('"');
        if key.starts_with(['#', ';']) || dropped_at.is_some_and(|it| indent > it) {
            continue;
        }
        let mut options = line.split([' ', '=']).filter(|it| it.starts_with("-D"));
        let is_kept = (key.contains("://") || is_wanted(key)) && options.all(is_plain);
        dropped_at = (!is_kept).then_some(indent);
        kept.extend(bytes.iter().filter(|_| is_kept));
    }
    kept
}

fn clean_table(table: &mut toml::Table) {
    table.retain(|key, value| match value {
        toml::Value::Table(inner) => {
            clean_table(inner);
            inner.retain(|name, it| {
                secret::in_variable(name, it.as_str().unwrap_or("").as_bytes()).is_empty()
            });
            true
        }
        toml::Value::Array(items) => {
            items.iter_mut().filter_map(toml::Value::as_table_mut).for_each(clean_table);
            is_plain(key)
        }
        toml::Value::String(_) => is_plain(key),
        _ => true,
    });
}

/// Only the parts that say where packages come from, and where they go.
fn clean_maven(text: &[u8]) -> Option<Vec<u8>> {
    let pattern = |text| Regex::new(text).ok();
    let text = pattern(r"(?s-u)<!--.*?-->|<properties>.*?</properties>")?.replace_all(text, b"");
    let mut kept = b"<settings>\n".to_vec();
    for name in ["localRepository", "mirrors", "profiles", "activeProfiles", "pluginGroups"] {
        let start = text.find(format!("<{name}>"));
        let end = text.find(format!("</{name}>")).map(|it| it + name.len() + 3);
        kept.extend(
            start.zip(end).and_then(|(start, end)| text.get(start..end)).unwrap_or_default(),
        );
    }
    Some([&kept[..], b"\n</settings>\n"].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_has_the_mirror_and_no_login_or_proxy() {
        for (form, text) in [
            (Form::Lines, "\u{feff}registry=https://MIRROR/\r\n//MIRROR/:_authToken=HIDDEN\r\n; old HIDDEN\r\nhttps-proxy=http://HIDDEN"),
            (Form::Lines, "[global]\nextra-index-url =\n  https://me:HIDDEN@MIRROR/simple\nproxy = HIDDEN:3128"),
            (Form::Lines, "npmRegistryServer: \"https://MIRROR\"\nnpmAuthToken: >-\n  HIDDEN\ninit-author-url: https://other.test"),
            (Form::Lines, "@private:registry=https://MIRROR/\n_auth=HIDDEN"),
            (Form::Lines, "GOPROXY=https://HIDDEN@MIRROR,direct"),
            (Form::Toml, "[registries.keys]\nindex = 'sparse+https://MIRROR/'\ntoken = 'HIDDEN' # HIDDEN\n[env]\nDB_PASSWORD = 'HIDDEN'"),
(Form::Mise, "[settings]\nmirror = 'https://MIRROR'\n[env]\nDB = 'HIDDEN'"),
            (Form::Gradle, "org.gradle.jvmargs=-Dmirror=https://MIRROR\nsonatypeLogin=HIDDEN\norg.gradle.a=-Dhttps.proxyPassword=HIDDEN"),
            (Form::Maven, "<settings><servers><server><password>HIDDEN</password></server></servers>
                <mirrors><!-- HIDDEN --><mirror><url>https://MIRROR/m2</url></mirror>
                <mirror><url>http://0.0.0.0/</url></mirror></mirrors>
                <profiles><profile><properties><a>HIDDEN</a></properties></profile></profiles></settings>"),
        ] {
            let cleaned = String::from_utf8(form.clean(text.as_bytes())).unwrap();
            assert!(!cleaned.contains("HIDDEN"), "{cleaned}");
            assert_eq!(Destination::registries_in(&cleaned), Destination::all_in("https://mirror"), "{cleaned}");
        }
    }
}
