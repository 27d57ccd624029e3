//! The builds that people deploy. Each test compiles `deployed.rs`, optimised and with line tables.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use tempfile::TempDir;

const MUSL: &str = "x86_64-unknown-linux-musl";

/// A copy of the program, in a folder of its own.
struct Deployed {
    folder: TempDir,
    built: PathBuf,
}

impl Deployed {
    fn build(cargo: &[&str], rustc: &[&str]) -> Self {
        // Each build leaves its program at the same path.
        static BUILDING: Mutex<()> = Mutex::new(());
        let _turn = BUILDING.lock();
        let mut command = Command::new(env!("CARGO"));
        command.args(["rustc", "--locked", "--release", "--example", "deployed"]);
        command.args(["-p", env!("CARGO_PKG_NAME"), "--message-format=json-render-diagnostics"]);
        let messages = run(command.args(cargo).arg("--").args(rustc)).0;
        let (_, path) = messages.rsplit_once(r#""executable":""#).unwrap();
        let built = PathBuf::from(path.split('"').next().unwrap());
        let deployed = Self { folder: tempfile::tempdir().unwrap(), built };
        run(Command::new("cp").arg(&deployed.built).arg(deployed.folder.path().join("app")));
        if rustc.contains(&"-Csplit-debuginfo=packed") {
            fs::copy(deployed.built.with_extension("dwp"), deployed.path("app.dwp")).unwrap();
        }
        deployed
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs a command in the folder, and gives its standard output and error.
    fn shell(&self, command: &str) -> (String, String) {
        run(Command::new("sh").args(["-ec", command]).current_dir(&self.folder))
    }

    fn reports(&self) -> String {
        self.shell("./app").1
    }

    #[track_caller]
    fn assert_gives_lines(&self) {
        let reports = self.reports();
        let blamed = Vec::from_iter(reports.lines().filter(|it| it.ends_with("<- your code")));
        let [sleeps, computes] = blamed[..] else { panic!("{reports}") };
        assert!(sleeps.starts_with("  deployed::save_order::{closure}  "), "{reports}");
        assert!(sleeps.contains(&format!(" {} ", place("sleeps"))), "{reports}");
        assert!(computes.contains(&format!(" {} ", place("computes"))), "{reports}");
        assert!(!reports.contains("addresses"), "{reports}");
    }
}

fn run(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "{command:?}: {stderr}");
    (stdout, stderr)
}

fn place(verb: &str) -> String {
    let mark = format!("// It {verb} here.");
    let index = include_str!("deployed.rs").lines().position(|line| line.ends_with(&mark));
    format!("tests/stacks/deployed.rs:{}", index.unwrap() + 1)
}

#[test]
#[ignore = "needs binutils, and an optimised build"]
fn compressed_debug_info() {
    for format in ["zlib", "zstd"] {
        let deployed = Deployed::build(&[], &[]);
        deployed.shell(&format!("objcopy --compress-debug-sections={format} app"));
        deployed.assert_gives_lines();
    }
}

#[test]
#[ignore = "needs binutils, and an optimised build"]
fn a_separate_file_is_used_only_if_it_is_this_builds() {
    let separate = "objcopy --only-keep-debug app app.debug
        objcopy --strip-all --add-gnu-debuglink=app.debug app";
    let deployed = [&[][..], &["-Clink-arg=-Wl,--build-id=none"]].map(|rustc| {
        let deployed = Deployed::build(&[], rustc);
        deployed.shell(separate);
        deployed.assert_gives_lines();
        deployed
    });
    fs::copy(deployed[1].path("app.debug"), deployed[0].path("app.debug")).unwrap();
    assert!(deployed[0].reports().contains("the program is stripped"));
}

#[test]
#[ignore = "needs an optimised build"]
fn split_debug_info_gives_the_line_and_without_its_file_no_false_one() {
    Deployed::build(&[], &["-Csplit-debuginfo=unpacked"]).assert_gives_lines();
    let deployed = Deployed::build(&[], &["-Csplit-debuginfo=packed"]);
    deployed.assert_gives_lines();
    fs::remove_file(deployed.path("app.dwp")).unwrap();
    let reports = deployed.reports();
    let mut blamed = reports.lines().filter(|it| it.ends_with("<- your code"));
    assert!(blamed.all(|it| it.starts_with("  deployed::")), "{reports}");
}

#[test]
#[ignore = "needs an optimised build"]
fn link_time_optimisation() {
    Deployed::build(&["--config", "profile.release.lto=true"], &[]).assert_gives_lines();
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs Rust's target for musl"]
fn static_musl() {
    Deployed::build(&["--target", MUSL], &[]).assert_gives_lines();
}

#[test]
#[ignore = "needs binutils, and an optimised build"]
fn without_debug_info_there_are_functions_and_advice_once() {
    let deployed = Deployed::build(&[], &[]);
    deployed.shell("strip --strip-debug app");
    let reports = deployed.reports();
    assert!(reports.contains("\n  deployed::hash    <- your code\n"), "{reports}");
    assert_eq!(reports.matches("line-tables-only").count(), 1, "{reports}");
}

#[test]
#[ignore = "needs binutils, and an optimised build"]
fn the_documented_command_turns_a_stripped_programs_report_into_lines() {
    let deployed = Deployed::build(&[], &[]);
    deployed.shell("objcopy --only-keep-debug app app.debug; strip app");
    let reports = deployed.reports();
    assert!(reports.contains("nanosleep") && !reports.contains("your code"), "{reports}");
    let (_, rest) = reports.split_once("\n  build id ").expect(&reports);
    let (id, addresses) = rest.lines().next().unwrap().split_once(", addresses ").unwrap();
    assert!(deployed.shell("readelf -n app.debug").0.contains(&format!("Build ID: {id}\n")));
    let command = "addr2line -Cfipe app.debug";
    assert!(include_str!("../../docs/reports.md").contains(command));
    let lines = deployed.shell(&format!("{command} {addresses}")).0;
    assert!(lines.contains(&place("sleeps")), "{lines}");
}
