//! Which server and repository a remote's address names.

use ureq::http::Uri;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Address {
    /// With its port, if the address is a web server's.
    pub host: String,
    /// Where the forge's pages begin. For an address of ssh, that is a guess.
    pub site: String,
    /// What git is asked for credentials with. It may have some in it.
    pub credentials_url: String,
    pub owner: String,
    pub name: String,
}

impl Address {
    /// It is `None` for a path on this machine, and for anything else that a forge would not serve.
    pub fn parse(url: &str) -> Option<Self> {
        let url = match url.split_once(':')? {
            (_, rest) if rest.starts_with("//") => url.to_owned(),
            (host, _) if host.contains('/') => return None,
            (host, path) => format!("ssh://{host}/{}", path.trim_start_matches('/')),
        };
        let uri: Uri = url.parse().ok()?;
        let path = uri.path().trim_end_matches('/');
        let (rest, name) = path.strip_suffix(".git").unwrap_or(path).rsplit_once('/')?;
        let (folder, owner) = rest.rsplit_once('/')?;
        let (host, site, credentials_url) = match uri.scheme_str()? {
            scheme @ ("http" | "https") => {
                let host = uri.authority()?.as_str().rsplit('@').next()?.to_lowercase();
                let site = format!("{scheme}://{host}{folder}");
                (host, site, url.clone())
            }
            "ssh" | "git+ssh" => {
                let host = uri.host()?.to_lowercase();
                let site = format!("https://{host}");
                (host, site.clone(), format!("{site}{}", uri.path()))
            }
            _ => return None,
        };
        Some(Self { host, site, credentials_url, owner: owner.into(), name: name.into() })
    }
}

#[test]
fn every_way_to_write_a_remote_gives_its_site_and_repository() {
    for (url, expected) in [
        ("git@github.com:team/app.git", Some("github.com https://github.com team app")),
        ("ssh://git@Git.Test:2222/team/app/", Some("git.test https://git.test team app")),
        ("https://me:word@git.test/team/a.b.git", Some("git.test https://git.test team a.b")),
        ("http://[::1]:3000/git/team/app", Some("[::1]:3000 http://[::1]:3000/git team app")),
        ("git.test:app.git", None),
        ("file:///srv/team/app.git", None),
        ("../a:b/team/app", None),
        ("/srv/team/app.git", None),
    ] {
        let found = Address::parse(url).map(|it| [it.host, it.site, it.owner, it.name].join(" "));
        assert_eq!(found.as_deref(), expected, "{url}");
    }
}
