//! Connecting to whichever of a host's addresses answers first: Happy Eyeballs, RFC 8305.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use super::addr::no_addresses;
use crate::error::context;
use crate::time::sleep;

/// How long an attempt has to itself before the next begins, as the RFC recommends.
const HEAD_START: Duration = Duration::from_millis(250);
/// The most sockets that one call holds. Past it, the oldest attempt is given up.
const MOST_AT_ONCE: usize = 16;

/// The first `dial` to succeed. The error is that of the last to fail.
pub(super) async fn race<T, F: Future<Output = io::Result<T>>>(
    addrs: impl Iterator<Item = SocketAddr>,
    dial: impl Fn(SocketAddr) -> F,
) -> io::Result<T> {
    let (mut untried, mut attempts) = (interleave(addrs), VecDeque::new());
    let (mut head_start, mut failure) = (None, None);
    poll_fn(|cx| {
        loop {
            let mut index = 0;
            while let Some((addr, attempt)) = attempts.get_mut(index) {
                match F::poll(Pin::as_mut(attempt), cx) {
                    Poll::Pending => index += 1,
                    Poll::Ready(Ok(connected)) => return Poll::Ready(Ok(connected)),
                    Poll::Ready(Err(error)) => {
                        failure = Some(context(format_args!("cannot connect to {addr}"), error));
                        attempts.remove(index);
                        head_start = None;
                    }
                }
            }
            if untried.is_empty() && attempts.is_empty() {
                return Poll::Ready(Err(failure.take().unwrap_or_else(no_addresses)));
            }
            let is_due = |_: &mut SocketAddr| {
                head_start.as_mut().is_none_or(|sleep| Future::poll(Pin::new(sleep), cx).is_ready())
            };
            if !untried.last_mut().is_some_and(is_due) {
                return Poll::Pending;
            }
            if attempts.len() == MOST_AT_ONCE {
                attempts.pop_front();
            }
            attempts.extend(untried.pop().map(|addr| (addr, Box::pin(dial(addr)))));
            head_start = Some(sleep(HEAD_START));
        }
    })
    .await
}

/// Makes the two families take turns, each in its own order. The first to try comes last.
fn interleave(addrs: impl Iterator<Item = SocketAddr>) -> Vec<SocketAddr> {
    let mut seen = [0, 0];
    let turn = |addr: SocketAddr| {
        let seen = &mut seen[usize::from(addr.is_ipv6())];
        *seen += 1;
        (*seen, addr)
    };
    let mut turns = Vec::from_iter(addrs.map(turn));
    turns.sort_by_key(|&(turn, _)| turn);
    turns.into_iter().rev().map(|(_, addr)| addr).collect()
}

#[cfg(all(test, not(overspill_loom)))]
mod tests {
    use super::*;

    #[test]
    fn families_take_turns_and_a_refusal_starts_the_next_at_once() {
        let addrs = ["[::1]:1", "[::1]:2", "[::1]:3", "127.0.0.1:4", "127.0.0.1:5"]
            .map(str::parse::<SocketAddr>);
        let tried = std::cell::RefCell::new(Vec::new());
        let refuse = |addr: SocketAddr| {
            tried.borrow_mut().push(addr.port());
            std::future::ready(Err::<(), _>(io::ErrorKind::ConnectionRefused.into()))
        };
        let raced = futures_lite::future::poll_once(race(addrs.into_iter().flatten(), refuse));
        let error = futures_lite::future::block_on(raced).unwrap().unwrap_err();
        assert!(error.to_string().starts_with("cannot connect to [::1]:3"), "{error}");
        assert_eq!(*tried.borrow(), [1, 4, 2, 5, 3]);
    }
}
