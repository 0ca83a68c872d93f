//! A real `kube-apiserver` with `etcd`, on loopback.

use std::fs::{self, File};
use std::process::{Child, Command};

use serde_json::{Value, json};

use super::gate::certificate;
use super::tools::{free_address, wait_for};
use super::{Run, Sandbox};

pub const PROGRAMS: [&str; 4] = ["etcd", "kube-apiserver", "kubectl", "helm"];

pub struct Cluster<'a> {
    pub sandbox: &'a Sandbox,
    pub port: String,
    processes: Vec<Child>,
}

impl<'a> Cluster<'a> {
    pub fn start(sandbox: &'a Sandbox) -> Self {
        let [store, peer, address] = [(); 3].map(|()| free_address());
        let (client, port) = (certificate(sandbox, "api"), address.rsplit(':').next().unwrap().to_owned());
        sandbox.write("tokens.csv", "admin-token,admin,1,system:masters\n");
        let spawn = |line: String| {
            let words: Vec<&str> = line.split_whitespace().collect();
            let log = File::create(sandbox.path(&format!("{}.log", words[0]))).unwrap();
            Command::new(words[0]).args(&words[1..]).current_dir(sandbox.path("")).stderr(log).spawn().unwrap()
        };
        let etcd = format!(
            "etcd --data-dir=etcd --unsafe-no-fsync --listen-client-urls=http://{store} --advertise-client-urls=http://{store}
             --listen-peer-urls=http://{peer} --initial-advertise-peer-urls=http://{peer} --initial-cluster=default=http://{peer}"
        );
        let server = format!(
            "kube-apiserver --etcd-servers=http://{store} --bind-address=127.0.0.1 --secure-port={port} --advertise-address=127.0.0.1
             --endpoint-reconciler-type=none --tls-cert-file=api.crt --tls-private-key-file=api.key --token-auth-file=tokens.csv
             --authorization-mode=RBAC --service-account-issuer=https://localhost --service-account-key-file=api.crt
             --service-account-signing-key-file=api.key --service-cluster-ip-range=10.0.0.0/24"
        );
        let cluster = Self { sandbox, port, processes: vec![spawn(etcd), spawn(server)] };
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{ "name": "test", "cluster": { "server": format!("https://{address}"), "certificate-authority": "api.crt" } }],
            "users": [{ "name": "admin", "user": { "token": "admin-token" } }],
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "admin" } }],
        });
        sandbox.write("kubeconfig", config.to_string());
        let ready = || {
            client
                .get(format!("https://{address}/readyz"))
                .bearer_auth("admin-token")
                .send()
                .ok()?
                .error_for_status()
                .ok()
        };
        wait_for("kube-apiserver", ready);
        cluster
    }

    /// A `kubectl` or `helm` command whose words hold no blanks.
    pub fn run(&self, line: &str) -> Run {
        let (mut words, sandbox) = (line.split_whitespace(), self.sandbox);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(sandbox.path("")).env("KUBECONFIG", sandbox.path("kubeconfig"));
        Run::of(command.env("HOME", sandbox.path("home")))
    }

    pub fn create(&self, object: &Value, options: &str) -> Run {
        self.sandbox.write("object.json", object.to_string());
        self.run(&format!("kubectl create --filename object.json {options}"))
    }
}

impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read_to_string(self.sandbox.path("kube-apiserver.log")).unwrap_or_default();
            log.lines().rev().take(3).for_each(|line| eprintln!("{line}"));
        }
        for process in &mut self.processes {
            let _ = process.kill();
            process.wait().unwrap();
        }
    }
}
