//! An HTTP server that a test scripts, usually in front of a real one, for faults and replies that the
//! real servers cannot be made to produce.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex, Weak},
    thread,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::api::client;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// The path and query.
    pub target: String,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    pub socket: Weak<TcpStream>,
}

#[derive(Clone)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

/// Answers each request with what its script returns, and hangs up without a word on `None`.
pub struct Relay {
    pub address: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Relay {
    pub fn start(script: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let relay = Self { address: format!("http://{}", listener.local_addr()?), requests: Arc::default() };
        let (script, requests) = (Arc::new(script), relay.requests.clone());
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (script, requests) = (script.clone(), requests.clone());
                thread::spawn(move || -> Result<()> {
                    let socket = Arc::new(socket);
                    let request = Request::read(&socket)?;
                    requests.lock().unwrap().push(request.clone());
                    script(&request).map_or(Ok(()), |reply| reply.write(&socket))
                });
            }
        });
        Ok(relay)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

impl Request {
    fn read(socket: &Arc<TcpStream>) -> Result<Self> {
        let (mut reader, mut head) = (BufReader::new(&**socket), Vec::new());
        while !head.ends_with(b"\r\n\r\n") {
            ensure!(reader.read_until(b'\n', &mut head)? > 0, "the client hung up");
        }
        let mut slots = [httparse::EMPTY_HEADER; 32];
        let mut parsed = httparse::Request::new(&mut slots);
        parsed.parse(&head)?;
        let pair = |h: &httparse::Header| (h.name.to_lowercase(), String::from_utf8_lossy(h.value).into());
        let mut request = Self {
            method: parsed.method.context("no method")?.into(),
            target: parsed.path.context("no path")?.into(),
            headers: parsed.headers.iter().map(pair).collect(),
            body: Vec::new(),
            socket: Arc::downgrade(socket),
        };
        request.body.resize(request.header("content-length").map_or(Ok(0), str::parse)?, 0);
        reader.read_exact(&mut request.body)?;
        Ok(request)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn body_has(&self, text: &str) -> bool {
        String::from_utf8_lossy(&self.body).contains(text)
    }

    /// The value of a query parameter, as it was sent.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        let pairs = self.target.split_once('?')?.1.split('&');
        pairs.map(|pair| pair.split_once('=').unwrap_or((pair, ""))).find(|pair| pair.0 == name).map(|p| p.1)
    }

    /// Passes on an endless reply of the server at `address`, line by line. `keep` is asked for each line whether to
    /// pass it on, and ends the reply by returning `None`.
    pub fn stream(&self, address: &str, mut keep: impl FnMut() -> Option<bool>) -> Option<Reply> {
        let client = client().no_proxy().tls_certs_only([]).timeout(None).build().ok()?;
        let (reply, socket) =
            (client.get(format!("{address}{}", self.target)).send().ok()?, self.socket.upgrade()?);
        write!(&*socket, "HTTP/1.1 200 Relayed\r\nconnection: close\r\n\r\n").ok()?;
        for line in BufReader::new(reply).lines() {
            if keep()? {
                (&*socket).write_all((line.ok()? + "\n").as_bytes()).ok()?;
            }
        }
        None
    }

    /// What the server at `address` answers to this request.
    pub fn forward(&self, address: &str) -> Option<Reply> {
        let client = client().no_proxy().tls_certs_only([]).build().ok()?;
        let mut request = client.request(self.method.parse().ok()?, format!("{address}{}", self.target));
        for (name, value) in self.headers.iter().filter(|(name, _)| name.starts_with("x-")) {
            request = request.header(name, value);
        }
        let reply = request.body(self.body.clone()).send().ok()?;
        let headers = reply.headers().iter().filter(|(name, _)| name.as_str().starts_with("x-"));
        let headers = headers.filter_map(|(k, v)| Some((k.to_string(), v.to_str().ok()?.into()))).collect();
        Some(Reply { status: reply.status().as_u16(), headers, body: reply.bytes().ok()?.into() })
    }
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into() }
    }

    pub fn with_header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.retain(|(key, _)| key != name);
        self.headers.push((name.into(), value.to_string()));
        self
    }

    pub fn edit_json(mut self, edit: impl FnOnce(&mut Value)) -> Self {
        if let Ok(mut value) = serde_json::from_slice(&self.body) {
            edit(&mut value);
            self.body = value.to_string().into();
        }
        self
    }

    fn write(&self, mut socket: &TcpStream) -> Result<()> {
        let mut head = format!("HTTP/1.1 {} Relayed\r\nconnection: close\r\n", self.status);
        for (name, value) in &self.headers {
            head += &format!("{name}: {value}\r\n");
        }
        head += &format!("content-length: {}\r\n\r\n", self.body.len());
        Ok(socket.write_all(&[head.as_bytes(), &self.body].concat())?)
    }
}
