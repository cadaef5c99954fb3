//! What confinement costs: a download through the proxy, and a warm step against an earlier treegate's.

use crate::fixture::{Project, eventually};
use crate::{STEP, compare, large_project, time};

/// An address of the loopback that is not `localhost`, so that a command asks the proxy for it.
const SERVER: &str = "127.0.0.2";

/// It needs nginx. The times are curl's own.
pub fn proxy() {
    let p = Project::empty_in("/var/tmp".as_ref());
    p.sh("git init -q -b main");
    let p = p.populate();
    let free = [(); 2].map(|()| std::net::TcpListener::bind((SERVER, 0)).unwrap());
    let [plain, tls] = free.map(|it| it.local_addr().unwrap().port());
    p.sh("cd $TMP/; head -c 500000000 /dev/urandom > big; sync
        openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=bench -keyout key -out cert 2> /dev/null");
    p.write("../nginx.conf", &format!(
        "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; sendfile on; server {{ root .;
        listen {SERVER}:{plain}; listen {SERVER}:{tls} ssl; ssl_certificate cert; ssl_certificate_key key; }} }}"
    ));
    let mut server =
        p.command("nginx", &["-e", "stderr", "-p", "$TMP/", "-c", "nginx.conf"]).spawn().unwrap();
    eventually("nginx", || std::net::TcpStream::connect((SERVER, tls)).is_ok());
    for (scheme, port) in [("https", tls), ("http", plain)] {
        let download = format!(
            "curl -fsk -w %{{time_total}} -o ${{TMPDIR:-$TMP/}}/copy {scheme}://{SERVER}:{port}/big; rm ${{TMPDIR:-$TMP/}}/copy"
        );
        p.write("../download.sh", &p.expand(&download));
        let seconds = |line: &str| p.sh(line).parse::<f64>().unwrap();
        let confined = format!(
            "treegate run --confine --allow-host {SERVER} -- sh -e $TMP/download.sh | head -n 1 | grep -o '^[0-9.]*'"
        );
        compare(
            &format!("500 MB over {scheme} to a file, through the proxy / without it"),
            9,
            || (seconds(&confined), seconds("sh -e $TMP/download.sh")),
        );
    }
    server.kill().and_then(|()| server.wait()).unwrap();
}

/// `TREEGATE_BENCH_EARLIER` names the other program.
pub fn against_earlier() {
    let Ok(earlier) = std::env::var("TREEGATE_BENCH_EARLIER") else { return };
    let small = || {
        let p = Project::new();
        p.sh("for n in $(seq 96); do echo $n > f$n; done; git add -A; git commit -qm files");
        p
    };
    for (size, rounds, [now, then]) in [
        ("100 files", 61, [small(), small()]),
        ("the large tree", 21, [large_project(), large_project()]),
    ] {
        let confined = [&["run", "--confine"], &STEP[1..]].concat();
        for (kind, step) in [("step", STEP), ("confined step", &confined)] {
            let pair = || (time(&now, "treegate", step), time(&then, &earlier, step));
            pair();
            now.sh("sync; sleep 1");
            pair();
            compare(&format!("a warm {kind} on {size} / the earlier program's"), rounds, pair);
        }
    }
}
