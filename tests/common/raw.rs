//! The file service's JSON form, spoken with none of the crate's code.

use std::io::{Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

pub struct Raw(pub TcpStream);

pub fn frame(header: Value, body: &[u8]) -> Vec<u8> {
    let header = header.to_string();
    [&(header.len() as u32).to_be_bytes(), header.as_bytes(), body].concat()
}

/// An upload that announces `size` bytes, and the `body` that it sends of them.
pub fn upload(name: &str, size: usize, body: &[u8]) -> Vec<u8> {
    frame(json!({"operation": "UPLOAD", "name": name, "size": size}), body)
}

pub fn request(operation: &str, name: &str) -> Vec<u8> {
    frame(json!({"operation": operation, "name": name}), b"")
}

impl Raw {
    pub fn connect(addr: impl ToSocketAddrs) -> Self {
        let stream = TcpStream::connect(addr).unwrap();
        stream.set_read_timeout(Some(super::PATIENCE)).and(stream.set_nodelay(true)).unwrap();
        Self(stream)
    }

    #[track_caller]
    pub fn send(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.write_all(bytes).unwrap();
        self
    }

    pub fn try_response(&mut self) -> std::io::Result<Value> {
        let mut len = [0; 4];
        self.0.read_exact(&mut len)?;
        let mut header = vec![0; u32::from_be_bytes(len) as usize];
        assert!(header.len() <= 1 << 20);
        self.0.read_exact(&mut header)?;
        Ok(serde_json::from_slice(&header).unwrap())
    }

    #[track_caller]
    pub fn expect(&mut self, status: &str) -> Value {
        let response = self.try_response().unwrap();
        assert_eq!(response["status"], status, "{response}");
        response
    }

    #[track_caller]
    pub fn expect_body(&mut self) -> Vec<u8> {
        let mut body =
            vec![0; self.expect("OK")["size"].as_str().map_or(0, |it| it.parse().unwrap())];
        self.0.read_exact(&mut body).unwrap();
        body
    }

    #[track_caller]
    pub fn expect_end(&mut self) {
        assert_eq!(self.0.read(&mut [0]).unwrap(), 0);
    }
}

/// Everything beneath `folder`, relative to it and sorted.
pub fn tree(folder: &Path) -> Vec<PathBuf> {
    let mut all = Vec::new();
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        all.push(entry.file_name().into());
        if entry.file_type().unwrap().is_dir() {
            all.extend(
                tree(&entry.path()).iter().map(|path| Path::new(&entry.file_name()).join(path)),
            );
        }
    }
    all.sort();
    all
}

pub fn temporaries(folder: &Path) -> usize {
    tree(folder).iter().filter(|path| path.to_string_lossy().contains(".overspill-tmp-")).count()
}
