//! imglint beside trivy, on an image in Podman's store.

use std::process::{Command, Stdio};

use crate::measure::{MEBIBYTE, ROUNDS, measure, median};
use crate::scanners::{TRIVY, shell};
use crate::support::Sandbox;
use crate::support::tools::{tool, wait_for};
use crate::{Bench, Figure, Goal};

const NAME: &str = "localhost/torch:v1";

pub fn run(bench: &Bench, _: f64) -> Vec<Figure> {
    let mut sandbox = Sandbox::new();
    let [root, state, socket] = ["store", "run", "podman.sock"].map(|it| sandbox.path(it).display().to_string());
    let config = format!("[storage]\ndriver = 'overlay'\ngraphroot = '{root}'\nrunroot = '{state}'\n");
    let config = sandbox.write("storage.conf", config + "[storage.options.overlay]\nskip_mount_home = 'true'\n");
    sandbox.set("CONTAINERS_STORAGE_CONF", &config);
    let name = format!("containers-storage:{NAME}");
    tool("env", &[&format!("CONTAINERS_STORAGE_CONF={config}"), "skopeo", "copy", "--quiet", &bench.image, &name]);

    let mut service = Command::new("podman");
    service.env("CONTAINERS_STORAGE_CONF", &config).stderr(Stdio::null());
    let mut service = service.args(["system", "service", "--time=0", &format!("unix://{socket}")]).spawn().unwrap();
    wait_for("Podman's socket", || sandbox.path("podman.sock").exists().then_some(()));
    let trivy = shell(&sandbox, &format!("{TRIVY} --image-src podman --podman-host '{socket}' {NAME}"));
    service.kill().and_then(|()| service.wait()).unwrap();
    assert!(std::fs::read_to_string(sandbox.path("trivy.json")).unwrap().contains("pkg:pypi/torch@"));

    let rounds: Vec<_> = (0..ROUNDS).map(|_| measure(&sandbox, &[&name], 1)).collect();
    assert_eq!(sandbox.lint(&name, &[]).findings(), bench.sandbox.lint(&bench.image, &[]).findings());
    let own = median(rounds.iter().map(|it| it.seconds));
    println!(
        "from Podman's store: imglint {own:.2} s in {:.0} MiB, trivy {:.2} s",
        rounds[0].peak_bytes / MEBIBYTE,
        trivy.seconds
    );
    vec![("from a store: trivy / lint".into(), trivy.seconds / own, Goal::AtLeast(20.0))]
}
