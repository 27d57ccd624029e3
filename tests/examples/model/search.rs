//! Wing and Gong's search for an order that explains a history, with Lowe's memory of the states already tried.
//!
//! `porcupine-rs` does not fit: an eviction is a step that no client sees, and that has several outcomes.

use std::collections::HashSet;

use super::map::{Map, Operation, Protocol, Request};

#[derive(Debug)]
pub struct Event {
    pub protocol: Protocol,
    pub operation: Operation,
    pub answer: String,
    /// By a clock that all clients share.
    pub sent: usize,
    pub answered: usize,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct State {
    /// How many of each client's events have been put in order.
    done: Vec<usize>,
    evicted: u64,
    map: Map,
}

/// `history` has each client's events. Exactly `evictions` files must go besides, at any instants. After the
/// first, so may folders that are empty.
pub fn is_linearizable(history: &[Vec<Event>], bound: Option<usize>, evictions: u64) -> bool {
    let first = State { done: vec![0; history.len()], evicted: 0, map: Map::default() };
    let (mut untried, mut seen) = (vec![first], HashSet::new());
    while let Some(state) = untried.pop() {
        if !seen.insert(state.clone()) {
            continue;
        }
        let next = |client: usize| Some((client, history[client].get(state.done[client])?));
        let next = Vec::from_iter((0..history.len()).filter_map(next));
        let Some(first_answer) = next.iter().map(|(_, event)| event.answered).min() else {
            if state.evicted == evictions {
                return true;
            }
            continue;
        };
        if state.evicted > 0 {
            untried
                .extend(state.map.less_an_empty_folder().map(|map| State { map, ..state.clone() }));
        }
        if state.evicted < evictions {
            let evicted = state.evicted + 1;
            untried.extend(state.map.less_a_file().map(|map| State {
                map,
                evicted,
                ..state.clone()
            }));
        }
        // A request cannot come before one that was answered before it was sent.
        for (client, event) in next.into_iter().filter(|(_, event)| event.sent < first_answer) {
            let Event { protocol, ref operation, sent: number, .. } = *event;
            let mut after = state.clone();
            if after.map.apply(&Request { client, number, protocol, operation, bound })
                == event.answer
            {
                after.done[client] += 1;
                untried.push(after);
            }
        }
    }
    false
}

pub fn describe(history: &[Vec<Event>]) -> String {
    let mut events = Vec::from_iter(history.iter().flatten());
    events.sort_by_key(|event| event.sent);
    let line = |Event { protocol, operation, answer, sent, answered }: &Event| {
        format!("{sent:3} to {answered:3}: {protocol:?} {operation:?}: {answer}\n")
    };
    events.into_iter().map(line).collect()
}

#[test]
fn a_lost_upload_is_explained_only_by_an_overlap_or_an_eviction() {
    let event = |operation, answer: &str, (sent, answered)| {
        vec![Event { protocol: Protocol::Http, operation, answer: answer.into(), sent, answered }]
    };
    let history = |put, get| {
        let upload = Operation::Put("f".into(), 1, super::map::Condition::None);
        [event(upload, "201", put), event(Operation::Get("f".into()), "404", get)]
    };
    assert!(!is_linearizable(&history((0, 1), (2, 3)), None, 0));
    assert!(is_linearizable(&history((0, 2), (1, 3)), None, 0));
    assert!(is_linearizable(&history((0, 1), (2, 3)), None, 1));
}
