//! An HTTP server on loopback, for acting out what real registries do.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::json;

use super::Layout;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    /// How many requests with this method and path came before it.
    pub repeat: usize,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    pub fn without(&self, header: &str) -> Self {
        let headers = self.headers.iter().filter(|(name, _)| !name.eq_ignore_ascii_case(header));
        Self { headers: headers.cloned().collect(), ..self.clone() }
    }

    pub fn is_blob(&self) -> bool {
        self.path.contains("/blobs/sha256")
    }
}

#[derive(Default)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
    /// Send only this much of the body.
    pub cut: Option<usize>,
    /// Then keep the connection open and silent until the client leaves.
    pub stalls: bool,
    /// Send the body in pieces of this size, five a second.
    pub drips: Option<usize>,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, body: body.into(), ..Self::default() }
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    /// It is never sent.
    pub fn never() -> Self {
        loop {
            thread::park();
        }
    }

    /// What a well-behaved registry answers to a pull from this layout.
    pub fn from_layout(layout: &Layout, request: &Request) -> Self {
        let name = request.path.split('?').next().unwrap().rsplit('/').next().unwrap();
        let descriptor = if name.starts_with("sha256:") { Some(json!({ "digest": name })) } else { layout.entry(name) };
        let Some(bytes) = descriptor.and_then(|descriptor| std::fs::read(layout.path_of(&descriptor)).ok()) else {
            return Self::new(404, r#"{"errors":[{"code":"MANIFEST_UNKNOWN","message":"manifest unknown"}]}"#);
        };
        let Some((first, last)) = request.header("range").and_then(|range| range["bytes=".len()..].split_once('-'))
        else {
            return Self::new(200, bytes);
        };
        let (first, last): (usize, usize) = (first.parse().unwrap(), last.parse().unwrap());
        Self::new(206, &bytes[first..=last]).header("Content-Range", format!("bytes {first}-{last}/{}", bytes.len()))
    }
}

type Log = Arc<Mutex<Vec<(Request, usize)>>>;

pub struct Server {
    pub host: String,
    log: Log,
}

impl Server {
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::start_with(None, answer)
    }

    /// With TLS it also acts as the proxy in front of itself, so that it can stand for any host name.
    pub fn start_with(
        tls: Option<rustls::ServerConfig>,
        answer: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { host: listener.local_addr().unwrap().to_string(), log: Log::default() };
        let (log, answer, tls) = (Arc::clone(&server.log), Arc::new(answer), tls.map(Arc::new));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (log, answer, tls) = (Arc::clone(&log), Arc::clone(&answer), tls.clone());
                thread::spawn(move || connection(stream, tls, &log, &*answer));
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Request> {
        self.log.lock().unwrap().iter().map(|(request, _)| request.clone()).collect()
    }

    pub fn blob_bytes_sent(&self) -> usize {
        self.log.lock().unwrap().iter().filter(|(request, _)| request.is_blob()).map(|(_, sent)| sent).sum()
    }
}

fn connection(
    mut stream: TcpStream,
    tls: Option<Arc<rustls::ServerConfig>>,
    log: &Log,
    answer: &dyn Fn(&Request) -> Reply,
) -> Option<()> {
    let mut first = [0];
    stream.peek(&mut first).ok()?;
    let Some(tls) = tls else { return if first[0].is_ascii_uppercase() { serve(stream, log, answer) } else { None } };
    if first == *b"C" {
        let tunnel = read_request(&mut BufReader::with_capacity(1, &stream))?;
        log.lock().unwrap().push((tunnel, 0));
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok()?;
    }
    serve(rustls::StreamOwned::new(rustls::ServerConnection::new(tls).unwrap(), stream), log, answer)
}

fn read_request(reader: &mut impl BufRead) -> Option<Request> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        reader.read_until(b'\n', &mut head).ok().filter(|&count| count > 0)?;
    }
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut parsed = httparse::Request::new(&mut headers);
    parsed.parse(&head).ok()?;
    let headers = parsed
        .headers
        .iter()
        .map(|header| (header.name.to_owned(), String::from_utf8_lossy(header.value).into_owned()))
        .collect();
    let mut request =
        Request { method: parsed.method?.into(), path: parsed.path?.into(), headers, body: Vec::new(), repeat: 0 };
    request.body = vec![0; request.header("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut request.body).ok()?;
    Some(request)
}

fn serve(mut stream: impl Read + Write, log: &Log, answer: &dyn Fn(&Request) -> Reply) -> Option<()> {
    let mut request = read_request(&mut BufReader::new(&mut stream))?;
    request.repeat = log
        .lock()
        .unwrap()
        .iter()
        .filter(|(earlier, _)| (&earlier.method, &earlier.path) == (&request.method, &request.path))
        .count();
    let reply = answer(&request);
    let length = if request.method == "HEAD" { 0 } else { reply.cut.unwrap_or(usize::MAX).min(reply.body.len()) };
    log.lock().unwrap().push((request, if reply.status < 300 { length } else { 0 }));
    let headers: String = reply.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let head = format!(
        "HTTP/1.1 {} X\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n",
        reply.status,
        reply.body.len()
    );
    let (first, rest) = reply.body[..length].split_at(if reply.drips.is_some() { 0 } else { length });
    stream.write_all(&[head.as_bytes(), first].concat()).and_then(|()| stream.flush()).ok()?;
    for piece in rest.chunks(reply.drips.unwrap_or(1)) {
        thread::sleep(std::time::Duration::from_millis(200));
        stream.write_all(piece).ok()?;
    }
    reply.stalls.then(|| stream.read(&mut [0]).ok()).map(drop)
}
