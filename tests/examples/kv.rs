use std::process::Command;

use overspill::server::framing::{Decoded, Framing};
use rustix::process::Signal;

use crate::common::output_of;
use crate::support::*;

#[path = "../../examples/kv/resp.rs"]
mod resp;

#[test]
fn it_answers_pipelined_commands_of_both_forms_in_order() {
    let mut kv = Running::start("kv", "");
    let commands = "*3\r\n$3\r\nset\r\n$1\r\nk\r\n$4\r\na\r\nb\r\nGET k\r\n\r\nexists k j\ndel k k\nget k\nping\n";
    assert_eq!(
        kv.exchange(commands.as_bytes()),
        "+OK\r\n$4\r\na\r\nb\r\n:1\r\n:1\r\n$-1\r\n+PONG\r\n"
    );
    kv.stop(Signal::TERM);
}

#[test]
fn it_says_what_is_wrong_with_a_command() {
    let kv = Running::start("kv", "");
    for (command, cause) in [
        ("*1\r\n$4\r\na\r\nb\r\n", "unknown command 'a\\r\\nb'"),
        ("*1\r\n$4000000000\r\n", "longer than 8388608 bytes"),
        ("*1\r\n$18446744073709551615\r\n", "longer than 8388608 bytes"),
        ("*-1\r\n", "malformed"),
        ("*9999999\r\n", "too many arguments"),
        ("*1\r\n$1\r\nabc", "longer than it says"),
    ] {
        let answer = kv.exchange(command.as_bytes());
        assert!(answer.starts_with("-ERR") && answer.contains(cause), "{command:?}: {answer}");
    }
}

#[test]
fn a_command_cut_at_any_byte_is_read_the_same() {
    let mut rng = fastrand::Rng::with_seed(4);
    for _ in 0..200 {
        let mut word = || (0..rng.usize(..12)).map(|_| b"a*$\r\n1"[rng.usize(..6)]).collect();
        let words: [Vec<u8>; 3] = [word(), word(), word()];
        let (mut framing, mut command) = (resp::Resp::default(), b"*3\r\n".to_vec());
        words.iter().for_each(|word| command.extend(framing.frame(word).unwrap()));
        for cut in (1..command.len()).filter(|_| rng.bool()) {
            assert!(matches!(framing.decode(&command[..cut]).unwrap(), Decoded::Partial { .. }));
        }
        let whole = Decoded::Frame { message: &command, used: command.len() };
        assert_eq!(framing.decode(&[&command[..], b"*1"].concat()).unwrap(), whole);
        assert_eq!(resp::arguments(&command), words);
    }
}

#[test]
#[ignore = "needs redis-tools"]
fn the_redis_tools_work_against_it() {
    let kv = Running::start("kv", "");
    let run = |tool, args: &str| {
        output_of(
            Command::new(tool).args(["-h", "127.0.0.1", "-p", kv.port()]).args(args.split(' ')),
        )
    };
    assert_eq!(run("redis-cli", "set greeting 你好"), "OK\n");
    assert_eq!(run("redis-cli", "get greeting"), "你好\n");
    for pipelined in [1, 16] {
        let table =
            run("redis-benchmark", &format!("-t ping,set,get -n 4000 -P {pipelined} --csv"));
        let tests: Vec<_> = table.lines().skip(1).filter_map(|row| row.split('"').nth(1)).collect();
        assert_eq!(tests, ["PING_INLINE", "PING_MBULK", "SET", "GET"], "{table}");
    }
}
