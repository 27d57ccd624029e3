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

#[test]
fn the_holder_of_a_pools_connection_outranks_those_that_wait_for_the_pool() {
    struct Open(std::path::PathBuf);
    impl r2d2::ManageConnection for Open {
        type Connection = Connection;
        type Error = rusqlite::Error;

        fn connect(&self) -> rusqlite::Result<Connection> {
            Connection::open(&self.0).and_then(|it| it.busy_timeout(PATIENCE).map(|()| it))
        }

        fn is_valid(&self, _: &mut Connection) -> rusqlite::Result<()> {
            Ok(())
        }

        fn has_broken(&self, _: &mut Connection) -> bool {
            false
        }
    }
    let (watched, directory) = (Watched::new(), tempfile::tempdir().unwrap());
    let path = directory.path().join("db.sqlite");
    let pool = r2d2::Pool::builder().max_size(1).build(Open(path.clone())).unwrap();
    let locker = Connection::open(path).unwrap();
    locker.execute_batch("CREATE TABLE orders (id); BEGIN IMMEDIATE").unwrap();
    let insert = |label| {
        let (pool, began) = (pool.clone(), std::time::Instant::now());
        let task = start(&watched.runtime, label, move || {
            let connection = pool.get().unwrap();
            connection.execute("INSERT INTO orders VALUES (1)", []).unwrap();
        });
        watched.report(|stall| stall.is_waiter() && stall.task().unwrap().label() == Some(label));
        (task, began)
    };
    let tasks = ["holder", "waiter", "waiter"].map(insert);
    let culprits = until("the waiters have more time", || {
        let culprits = watched.runtime.culprits();
        let waited = |it: &overspill::runtime::Culprit| it.duration() > tasks[0].1.elapsed();
        culprits.iter().any(waited).then_some(culprits)
    });
    assert_eq!(culprits[0].task().unwrap().label(), Some("holder"), "{culprits:#?}");
    assert!(watched.runtime.blocked_threads().contains("blocked\n\n1 of holder"));
    drop(locker);
    tasks.into_iter().for_each(|(task, _)| task.join().unwrap());
}
