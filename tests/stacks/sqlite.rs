//! A real synchronous driver, through its C frames.

use rusqlite::Connection;

use crate::support::*;

fn passes_through(stall: &overspill::runtime::Stall, function: &str) -> bool {
    stall.frames().iter().any(|frame| frame.function() == function)
}

#[test]
fn a_query_that_computes() {
    const ENDLESS: &str =
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n";
    let (watched, database) = (Watched::new(), Connection::open_in_memory().unwrap());
    let interrupt = database.get_interrupt_handle();
    let (line, call) = plant!(database.execute(ENDLESS, []));
    let task = start(&watched.runtime, "planted", call);
    until("a sample", || watched.runtime.blocked_threads().contains("sqlite3_step").then_some(()));
    interrupt.interrupt();
    task.join().unwrap();
    let stall = watched.report(|stall| stall.is_over());
    assert_eq!(line_of(&stall), Some(line), "{stall:#}");
    assert_true(&stall, file!());
    assert!(format!("{stall:#}").contains("rusqlite::"), "{stall:#}");
}

#[test]
fn a_write_to_a_locked_database_is_a_waiter() {
    let directory = tempfile::tempdir().unwrap();
    let open = || Connection::open(directory.path().join("db.sqlite")).unwrap();
    let (holder, writer) = (open(), open());
    writer.busy_timeout(PATIENCE).unwrap();
    writer.execute_batch("CREATE TABLE orders (id)").unwrap();
    holder.execute_batch("BEGIN IMMEDIATE").unwrap();
    let planted = plant!(writer.execute("INSERT INTO orders VALUES (1)", []).unwrap());
    let stall = Watched::new().catch(planted, || drop(holder));
    assert!(stall.is_waiter() && passes_through(&stall, "sqlite3_step"), "{stall:#}");
}
