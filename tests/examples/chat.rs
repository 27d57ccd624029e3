use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;

use rustix::process::Signal;

use crate::support::*;

struct Member(BufReader<TcpStream>);

impl Member {
    fn join(chat: &Running, name: &str) -> Self {
        let mut member = Self(BufReader::new(chat.send(format!("{name}\r\n").as_bytes())));
        assert_eq!(member.hear(), format!("welcome, {name}\n"));
        member
    }

    fn say(&mut self, text: &str) {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
    }

    fn hear(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line
    }
}

#[test]
fn lines_wait_for_the_login_and_then_reach_everyone() {
    let mut chat = Running::start("chat", "");
    let mut listener = Member::join(&chat, "a");
    assert_eq!(chat.exchange(b"no spaces\nspam\n"), "a name is 1 to 32 letters or digits\n");
    assert_eq!(chat.exchange(b"b\nhi\x1b[2J\n"), "welcome, b\nb: hi [2J\n");
    assert_eq!(listener.hear(), "b: hi [2J\n");
    chat.stop(Signal::INT);
    assert_eq!(listener.hear(), "");
}

#[test]
fn a_silent_member_gets_three_heartbeats_and_is_dropped() {
    let chat = Running::start("chat", "--heartbeat-ms 20");
    assert_eq!(io::read_to_string(chat.send(b"")).unwrap(), "PING\n".repeat(3));
}

#[test]
fn a_member_that_reads_nothing_is_dropped_and_harms_nobody() {
    // On a slow machine a heartbeat would come between the lines.
    let chat = Running::start("chat", "--heartbeat-ms 3600000");
    let [mut slow, mut talker, mut listener] =
        ["a", "b", "c"].map(|name| Member::join(&chat, name));
    for batch in 0..80 {
        let line = format!("{batch:04000}\n");
        talker.say(&line.repeat(100));
        for member in [&mut talker, &mut listener] {
            (0..100).for_each(|_| assert!(member.hear() == format!("b: {line}")));
        }
    }
    let error = io::copy(&mut slow.0, &mut io::sink()).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
}
