//! How each runtime and launcher starts a job, and what real entrypoints do on the way.

use serde_json::{Value, json};

use crate::pods::{self, GOOD_PATH, UNREACHABLE};
use crate::support::gate::gpu_pod;
use crate::support::*;

const CURE: &str = "export LD_LIBRARY_PATH=/opt/amazon/ofi-nccl/lib:/opt/amazon/efa/lib:$LD_LIBRARY_PATH";
const HARM: &str = "export NCCL_NET_PLUGIN=absent";
const PROFILE: &str = "for part in /etc/profile.d/*.sh; do [ -r \"$part\" ] && . \"$part\"; done";

fn with_shells(image: Image) -> Image {
    let shell = Lib::new("").bytes();
    let image = image.step("RUN apt-get install bash").program("/bin/bash", shell.clone()).program("/bin/dash", shell);
    let users = "root:x:0:0::/root:/bin/bash\napp:x:1000:1000::/home/app:/bin/bash\n";
    image.link("/bin/sh", "dash").file("/etc/passwd", users).file("/etc/profile", PROFILE)
}

fn verdict(image: &Image, options: &[&str]) -> String {
    pods::verdict(&image.lint(options).image())
}

fn after(image: Image, script: &str) -> String {
    verdict(&with_shells(image).entrypoint(script), &["--launch=shell"])
}

#[test]
fn a_fault_at_the_end_of_every_branch_is_a_fault() {
    let both = "if has-efa; then export NCCL_NET_PLUGIN=one; else export NCCL_NET_PLUGIN=other; fi";
    assert!(after(aws(), both).starts_with(UNREACHABLE));
    assert_eq!(after(aws(), &format!("has-efa || {HARM}")), "unknown");
    assert_eq!(after(dormant_aws(), &format!("has-efa || exit 1\n{CURE}")), "clean");
    assert_eq!(after(dormant_aws(), "has-efa && export NCCL_DEBUG=INFO"), UNREACHABLE);
}

#[test]
fn unknown_text_taints_a_variable_only_until_it_is_set_again() {
    let unseen = "eval \"$(site-settings)\"";
    assert_eq!(after(dormant_aws(), unseen), "unknown");
    assert_eq!(after(dormant_aws(), &format!("( {unseen} )")), UNREACHABLE);
    assert_eq!(after(dormant_aws(), "export RANKS=$(nproc); wait-for-it db:5432"), UNREACHABLE);
    assert_eq!(after(dormant_aws(), &format!("{unseen}\nexec env -i LD_LIBRARY_PATH=/x \"$@\"")), UNREACHABLE);
}

#[test]
fn files_that_a_script_writes_are_seen_by_what_follows() {
    for script in [
        format!("printf '%s\\n' {NGC_OFI} {EFA} > /etc/ld.so.conf.d/efa.conf && ldconfig"),
        format!("ln -s {NGC_OFI}/libnccl-net.so {EFA}/libfabric.so.1 {LIB}/"),
        format!("cat > /etc/job.sh <<'END'\nLD_LIBRARY_PATH={NGC_OFI}:{EFA}\nEND\n. /etc/job.sh"),
    ] {
        assert_eq!(after(efa_fault().conf("libc", &["/usr/local/lib"]), &script), "clean", "{script}");
    }
    assert_eq!(after(aws(), "echo NCCL_NET_PLUGIN=absent >> /etc/nccl.conf"), UNREACHABLE);
}

#[test]
fn a_change_of_user_drops_what_the_real_program_drops() {
    let image = aws().file("/etc/sudoers", "Defaults env_reset\n");
    for (command, expected) in [
        ("gosu app", "clean"),
        ("runuser -u app --", "clean"),
        ("setpriv --reuid 1000 --reset-env", UNREACHABLE),
        ("sudo -u app", UNREACHABLE),
        ("sudo -E -u app", UNREACHABLE),
        ("su app -c 'exec \"$@\"' -- -", "clean"),
        ("su - app -c 'exec \"$@\"' -- -", UNREACHABLE),
    ] {
        assert_eq!(after(image.clone(), &format!("exec {command} \"$@\"")), expected, "{command}");
    }
}

#[test]
fn pyxis_reads_the_profile_and_leaves_the_entrypoint_out() {
    let on_slurm = |image: Image| verdict(&image, &["--target=aws-efa,enroot", "--launch=direct"]);
    assert_eq!(on_slurm(with_shells(dormant_aws()).file("/etc/profile.d/efa.sh", CURE)), "clean");
    assert_eq!(on_slurm(with_shells(aws()).file("/etc/profile.d/net.sh", HARM)), UNREACHABLE);
    assert_eq!(on_slurm(with_shells(dormant_aws()).entrypoint(CURE)), UNREACHABLE);
    assert_eq!(on_slurm(with_shells(aws()).entrypoint(HARM)), "clean");
    // A user whom the image does not know gets /bin/sh, which has no `source`.
    let for_bash =
        with_shells(dormant_aws()).file("/etc/efa.sh", CURE).file("/etc/profile.d/a.sh", "source /etc/efa.sh");
    for_bash.run(&["IMAGE", "--target=aws-efa,enroot"]).exits(1).says(&["only under pyxis with sh"]);
}

#[test]
fn apptainer_heeds_no_user_and_puts_the_drivers_folder_last() {
    let image = aws().folder(OFI, 0o700).set("User", "app");
    assert_ne!(verdict(&image, &["--target=aws-efa"]), "clean");
    assert_eq!(verdict(&image, &["--target=aws-efa,apptainer"]), "clean");
    let compat = base().lib("/usr/local/cuda/compat/lib/libcuda.so.1", Lib::new("libcuda.so.1"));
    let driver = |image: &Image| {
        image.run(&["why", "IMAGE", "libcuda.so.1", "--target=apptainer", "--format=json"]).stack("system")["path"]
            .clone()
    };
    assert_eq!(driver(&base()), "/.singularity.d/libs/libcuda.so.1");
    assert_eq!(driver(&compat), "/usr/local/cuda/compat/lib/libcuda.so.1");
}

#[test]
fn an_ssh_session_has_only_what_pam_and_the_shells_own_files_give() {
    let image =
        with_shells(aws()).program("/usr/sbin/sshd", "").file("/etc/pam.d/sshd", "session required pam_env.so\n");
    let is_lost = |uses_pam: &str, file: &str, text: &str| {
        let image = image.clone().file("/etc/ssh/sshd_config", format!("UsePAM {uses_pam}\n")).file(file, text);
        image.lint(&[]).findings().iter().any(|finding| finding["rule"] == "settings-lost-over-ssh")
    };
    let setting = format!("LD_LIBRARY_PATH={GOOD_PATH}\n");
    assert!(!is_lost("yes", "/etc/environment", &setting));
    assert!(is_lost("no", "/etc/environment", &setting));
    assert!(!is_lost("no", "/root/.bashrc", CURE));
    assert!(is_lost("no", "/root/.bashrc", &format!("[ -z \"$PS1\" ] && return\n{CURE}")));
    assert!(is_lost("yes", "/etc/profile.d/efa.sh", CURE));
}

#[test]
fn ranks_get_what_their_operator_and_launcher_pass_on() {
    let worker = |version: &str, implementation: &str, command: Value| {
        let template = |more: Value| json!({ "replicas": 2, "template": { "spec": gpu_pod("app", more)["spec"] } });
        let replicas = json!({ "Launcher": template(json!({ "command": command })), "Worker": template(json!({})) });
        let spec = json!({ "mpiImplementation": implementation, "mpiReplicaSpecs": replicas });
        let job = json!({ "apiVersion": format!("kubeflow.org/{version}"), "kind": "MPIJob", "spec": spec });
        pods::verdict(&pods::run(&with_shells(aws()), &job.to_string(), &["--format=json"]).json()["pods"][1])
    };
    assert_eq!(worker("v2beta1", "OpenMPI", json!(["mpirun", "train"])), UNREACHABLE);
    assert_eq!(worker("v2beta1", "OpenMPI", json!(["mpirun", "-x", "LD_LIBRARY_PATH", "train"])), "clean");
    assert_eq!(worker("v2beta1", "MPICH", json!(["mpirun", "train"])), "clean");
    assert_eq!(worker("v2beta1", "Intel", json!(["mpirun", "-genvnone", "train"])), UNREACHABLE);
    // This operator starts them with `kubectl exec`.
    assert_eq!(worker("v1", "OpenMPI", json!(["mpirun", "train"])), "clean");
}
