//! `#[overspill::main]` and `#[overspill::test]`.

use std::num::ParseIntError;
use std::process::Command;
use std::rc::Rc;
use std::{fs, io};

use overspill as renamed;
use overspill::{Handle, spawn, task};

fn workers() -> usize {
    Handle::current().worker_stats().len()
}

#[overspill::test]
async fn a_body_may_return_a_result_and_need_not_be_send() -> io::Result<()> {
    let local = Rc::new(7);
    assert_eq!(spawn(async { 7 }).await?, *local);
    Ok(())
}

#[overspill::test(workers = 3)]
async fn workers_is_an_option() {
    assert_eq!(workers(), 3);
}

const FEW: usize = 2;

#[overspill::test(worker_threads = FEW + 3, crate = "renamed", strict = false)]
async fn a_count_may_be_an_expression_under_tokios_name() {
    assert_eq!(workers(), 5);
}

#[overspill::test]
#[should_panic = "on purpose"]
async fn other_attributes_apply() {
    #![allow(unused_variables)]
    let unused = task::yield_now().await;
    panic!("on purpose");
}

macro_rules! generated {
    ($(#[$attribute:meta])* $visibility:vis $name:ident, $workers:expr, $body:block) => {
        #[overspill::test(workers = $workers)]
        $(#[$attribute])*
        $visibility async fn $name() $body
    };
}

generated!(#[should_panic = "4 workers"] pub a_macro_may_write_the_test, 2 * 2, {
    panic!("{} workers", workers());
});

#[test]
fn main_goes_on_any_function() {
    #[overspill::main(workers = count)]
    async fn parse<T>(count: usize, text: &str) -> Result<(usize, T), ParseIntError>
    where
        T: std::str::FromStr<Err = ParseIntError>,
    {
        Ok((workers(), text.parse()?))
    }
    assert_eq!(parse(3, "7"), Ok((3, 7u8)));
    assert!(parse::<u8>(1, "seven").is_err());
}

/// Each is a line of one program, with the error that it must get.
const MISUSES: &[(&str, &str)] = &[
    ("#[m::main] fn a() {}", "the function must be `async`"),
    ("#[m::main] struct B {}", "goes on an `async fn`"),
    ("mod c { #[m::main] async fn main(_: u8) {} }", "`main` takes no arguments"),
    ("#[m::test] #[test] async fn d() {}", "remove `#[test]`"),
    ("#[m::main(workers = 0)] async fn e() {}", "`workers` must be at least 1"),
    ("#[m::main(workers = \"2\")] async fn f() {}", "`workers` must be a number"),
    ("#[m::main(workers)] async fn g() {}", "`workers` needs a value"),
    ("#[m::main(workers = 1, workers = 2)] async fn h() {}", "`workers` is given twice"),
    ("#[m::main(workers = 1, worker_threads = 1)] async fn i() {}", "another name for `workers`"),
    ("#[m::test(wokers = 1)] async fn j() {}", "`wokers` is not an option: there are `workers`"),
    ("#[m::main(strict = 1)] async fn k() {}", "`strict` must be `true` or `false`"),
    ("#[m::main(flavor = \"current_thread\")] async fn l() {}", "write `workers = 1`"),
    ("#[m::main(crate = \"a(\")] async fn n() {}", "`crate` must be a path"),
    ("#[m::main(2)] async fn o() {}", "expected `name = value`"),
    ("#[m::tokio_main(flavor = \"many\")] async fn p() {}", "must be \"multi_thread\","),
    ("#[m::tokio_main(start_paused = true)] async fn q() {}", "needs `flavor = \"current_thread"),
    ("#[m::tokio_test(worker_threads = 2)] async fn r() {}", "needs `flavor = \"multi_thread"),
    ("#[m::tokio_test(spares = 2)] async fn s() {}", "needs `flavor = \"multi_thread"),
    ("#[m::tokio_main(tokio)] async fn t() {}", "`tokio` is not an option: there are `flavor`"),
];

#[test]
fn each_misuse_gets_one_error_that_says_what_to_do() {
    let folder = tempfile::tempdir().unwrap();
    let rustc = |arguments: &[&str]| {
        let mut rustc = Command::new("rustc");
        rustc.arg("--edition=2024").arg("--out-dir").arg(folder.path());
        rustc.arg("-L").arg(folder.path()).args(["--error-format=short", "-Awarnings"]);
        String::from_utf8(rustc.args(arguments).output().unwrap().stderr).unwrap()
    };
    let macros = concat!(env!("CARGO_MANIFEST_DIR"), "/../src/macros/lib.rs");
    assert_eq!(
        rustc(&[macros, "--crate-type=proc-macro", "--crate-name=m", "--extern=proc_macro"]),
        ""
    );

    let program = folder.path().join("misuses.rs");
    fs::write(&program, Vec::from_iter(MISUSES.iter().map(|it| it.0)).join("\n")).unwrap();
    let errors = rustc(&[program.to_str().unwrap(), "--test", "--emit=metadata", "--extern=m"]);
    for (index, (code, expected)) in MISUSES.iter().enumerate() {
        let place = format!("misuses.rs:{}:", index + 1);
        let found = Vec::from_iter(errors.lines().filter(|line| line.contains(&place)));
        // Of an `async fn` that was left as it was, the compiler has its own complaint.
        let found = Vec::from_iter(found.iter().filter(|it| !it.contains("used for tests")));
        assert!(matches!(found[..], [only] if only.contains(expected)), "{code}: {found:#?}");
    }
}
