//! A running `imglint serve`, and pods to send it.

use std::fs::{self, File};
use std::process::Child;
use std::time::Duration;

use reqwest::blocking::{Client, Response};
use serde_json::{Value, json};

use super::Sandbox;
use super::tools::{tool, wait_for};

pub struct Gate {
    pub url: String,
    pub client: Client,
    process: Child,
    log: std::path::PathBuf,
}

/// Writes `NAME.crt` and `NAME.key` for loopback, and returns a client that trusts only those.
pub fn certificate(sandbox: &Sandbox, name: &str) -> Client {
    let pair = rcgen::generate_simple_self_signed(["localhost".to_owned(), "127.0.0.1".to_owned()]).unwrap();
    sandbox.write(&format!("{name}.key"), pair.signing_key.serialize_pem());
    sandbox.write(&format!("{name}.crt"), pair.cert.pem());
    let root = reqwest::Certificate::from_der(pair.cert.der()).unwrap();
    Client::builder().no_proxy().timeout(Duration::from_secs(120)).tls_certs_only([root]).build().unwrap()
}

/// One container that asks for GPUs and EFA. `more` is merged into it.
pub fn gpu_pod(image: &str, more: Value) -> Value {
    let limits = json!({ "nvidia.com/gpu": 8, "vpc.amazonaws.com/efa": 32 });
    let mut container = json!({ "name": "trainer", "image": image, "resources": { "limits": limits } });
    container.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "train" }, "spec": { "containers": [container] } })
}

pub fn review_of(object: &Value, more: Value) -> Value {
    let mut request = json!({ "uid": "705ab4f5", "operation": "CREATE", "namespace": "ml", "object": object });
    request.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request })
}

impl Gate {
    pub fn start(sandbox: &Sandbox, options: &[&str]) -> Self {
        let usual = ["serve", "--listen=127.0.0.1:0", "--tls-cert=tls.crt", "--tls-key=tls.key"];
        Self::start_with(sandbox, certificate(sandbox, "tls"), &[&usual, options].concat())
    }

    pub fn start_with(sandbox: &Sandbox, client: Client, arguments: &[&str]) -> Self {
        let log = sandbox.path(&format!("log-{}", fastrand::u32(..)));
        let process = sandbox.command(arguments).stderr(File::create(&log).unwrap()).spawn().unwrap();
        let mut gate = Self { url: String::new(), client, process, log };
        gate.url = format!("https://{}", gate.await_log("listening", 1)[0]["address"].as_str().unwrap());
        gate
    }

    pub fn post(&self, route: &str, body: impl ToString) -> Response {
        self.client.post(format!("{}{route}", self.url)).body(body.to_string()).send().unwrap()
    }

    pub fn get(&self, route: &str) -> String {
        self.client.get(format!("{}{route}", self.url)).send().unwrap().error_for_status().unwrap().text().unwrap()
    }

    pub fn ask(&self, review: &Value) -> Value {
        let answer: Value =
            serde_json::from_reader(self.post("/validate?timeout=30s", review).error_for_status().unwrap()).unwrap();
        assert_eq!((&answer["kind"], &answer["response"]["uid"]), (&review["kind"], &review["request"]["uid"]));
        answer["response"].clone()
    }

    pub fn review(&self, object: &Value) -> Value {
        self.ask(&review_of(object, Value::Null))
    }

    pub fn log_text(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Every whole line must be JSON.
    pub fn logged(&self, event: &str) -> Vec<Value> {
        let text = self.log_text();
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines
            .map(|line| serde_json::from_str::<Value>(line).expect(line))
            .filter(|line| line["event"] == event)
            .collect()
    }

    pub fn await_log(&self, event: &str, count: usize) -> Vec<Value> {
        wait_for(event, || Some(self.logged(event)).filter(|lines| lines.len() >= count))
    }

    pub fn peak_memory_mib(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<u64>().unwrap() >> 10
    }

    pub fn terminate(&self) {
        tool("sh", &["-c", "kill -TERM $0", &self.process.id().to_string()]);
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        self.process.wait().unwrap().code()
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.log_text());
        }
        let _ = self.process.kill();
        self.process.wait().unwrap();
    }
}
