//! pprof's `profile.proto`, as far as it is used.

use std::collections::BTreeMap;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::Profile;
use crate::stacks::{self, Frame};

#[derive(Message)]
struct Document {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    /// Every text in the other messages is an index into this.
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
}

#[derive(Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "5")]
    filename: i64,
    #[prost(int64, tag = "6")]
    build_id: i64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    filename: i64,
}

/// Gives each text, function and location one number.
#[derive(Default)]
struct Builder {
    document: Document,
    texts: BTreeMap<String, i64>,
    functions: BTreeMap<(i64, i64), u64>,
    locations: BTreeMap<(u64, i64, u64), u64>,
}

pub(super) fn encode(profile: &Profile) -> Vec<u8> {
    let mut builder = Builder::default();
    // The format requires that to be the first.
    builder.text("");
    for (name, unit) in [("stalls", "count"), ("stalled", "nanoseconds")] {
        let value = ValueType { name: builder.text(name), unit: builder.text(unit) };
        builder.document.sample_type.push(value);
    }
    let program = std::env::current_exe().unwrap_or_default();
    let filename = builder.text(&program.to_string_lossy());
    let build_id = builder.text(stacks::build_id().unwrap_or_default());
    builder.document.mapping.push(Mapping { id: 1, filename, build_id, has_functions: true });
    for sample in profile.samples() {
        let mut location_id = vec![builder.location(&sample.leaf, None)];
        location_id
            .extend(sample.stack.frames.iter().map(|it| builder.location(it.function(), Some(it))));
        location_id.push(builder.location(&sample.bulkhead, None));
        let labels = [("bulkhead", &*sample.bulkhead), ("cause", sample.cause)];
        let label =
            labels.map(|(key, it)| Label { key: builder.text(key), text: builder.text(it) });
        let value = vec![sample.sum.stalls as i64, sample.sum.time.as_nanos() as i64];
        builder.document.sample.push(Sample { location_id, value, label: label.into() });
    }
    let since_epoch = profile.taken_at.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
    builder.document.time_nanos = since_epoch.as_nanos() as i64;

    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    let written = gzip.write_all(&builder.document.encode_to_vec());
    written.and_then(|()| gzip.finish()).expect("a vector takes any bytes")
}

impl Builder {
    fn text(&mut self, text: &str) -> i64 {
        let table = &mut self.document.string_table;
        *self.texts.entry(text.to_owned()).or_insert_with(|| {
            table.push(text.to_owned());
            table.len() as i64 - 1
        })
    }

    fn location(&mut self, name: &str, frame: Option<&Frame>) -> u64 {
        let (name, filename) =
            (self.text(name), self.text(frame.and_then(Frame::file).unwrap_or("")));
        let Document { function, location, .. } = &mut self.document;
        let function_id = *self.functions.entry((name, filename)).or_insert_with(|| {
            function.push(Function { id: function.len() as u64 + 1, name, filename });
            function.len() as u64
        });
        let line = frame.and_then(Frame::line).unwrap_or(0).into();
        let address = frame.and_then(|frame| frame.address).unwrap_or(0);
        *self.locations.entry((function_id, line, address)).or_insert_with(|| {
            let (id, line) = (location.len() as u64 + 1, vec![Line { function_id, line }]);
            location.push(Location { id, mapping_id: 1, address, line });
            id
        })
    }
}
