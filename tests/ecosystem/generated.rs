//! The code generated from `proto/files.proto` is committed, so that building needs no protoc.

use std::path::Path;
use std::{env, fs};

use prost::Message;

#[test]
fn the_generated_code_is_current() {
    let (root, scratch) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."), tempfile::tempdir().unwrap());
    let files = protox::compile(["files.proto"], [root.join("proto")]).unwrap();
    let descriptors = files.encode_to_vec();
    let made = |suffix| {
        fs::read_to_string(scratch.path().join(format!("overspill.files.v1{suffix}.rs"))).unwrap()
    };
    prost_build::Config::new()
        .out_dir(scratch.path())
        .disable_comments(["."])
        .compile_fds(files)
        .unwrap();
    let mut code = made("");
    // A misspelt field of a request is refused. A response may have fields that are newer than its reader.
    for (types, lenient) in [
        (["Operation", "Status", "Request"].as_slice(), false),
        (&["Response", "Entry", "Usage"], true),
    ] {
        let mut builder = pbjson_build::Builder::new();
        builder.register_descriptors(&descriptors).unwrap().out_dir(scratch.path());
        if lenient {
            builder.ignore_unknown_fields().ignore_unknown_enum_variants();
        }
        builder
            .build(&Vec::from_iter(types.iter().map(|name| format!(".overspill.files.v1.{name}"))))
            .unwrap();
        code += &made(".serde");
    }
    let committed = root.join("src/files/generated.rs");
    if env::var_os("OVERSPILL_REGENERATE").is_some() {
        fs::write(&committed, &code).unwrap();
    }
    assert!(
        fs::read_to_string(committed).unwrap() == code,
        "run this test with OVERSPILL_REGENERATE=1"
    );
}
