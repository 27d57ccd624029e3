//! What the app does that blocks or computes: SQLite through a blocking pool, and bcrypt.

use std::path::Path;
use std::time::Duration;

use r2d2::{ManageConnection, Pool};
use rusqlite::Connection;

pub const CONNECTIONS: u32 = 8;
pub const ITEMS: u32 = 10_000;
const PASSWORD: &str = "correct horse";

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub struct Shop(Pool<Database>);

/// A path.
struct Database(String);

/// Makes the database. `cost` is bcrypt's, for its one account.
pub fn create(path: &Path, cost: u32) -> Result<Connection> {
    let database = Connection::open(path)?;
    database.execute_batch(&format!(
        "PRAGMA journal_mode = WAL;
         CREATE TABLE items (id INTEGER PRIMARY KEY, name TEXT);
         CREATE TABLE orders (id INTEGER PRIMARY KEY, item INTEGER, receipt TEXT);
         CREATE TABLE accounts (hash TEXT);
         WITH RECURSIVE ids (id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM ids LIMIT {ITEMS})
         INSERT INTO items SELECT id, 'item ' || id FROM ids;"
    ))?;
    database.execute("INSERT INTO accounts VALUES (?)", [bcrypt::hash(PASSWORD, cost)?])?;
    Ok(database)
}

impl Shop {
    pub fn open(path: &str) -> Result<Self> {
        let pool = Pool::builder().max_size(CONNECTIONS).test_on_check_out(false);
        Ok(Self(pool.build(Database(path.to_owned()))?))
    }

    pub fn item(&self, id: u32) -> Result<String> {
        let database = self.0.get()?;
        let mut query = database.prepare_cached("SELECT name FROM items WHERE id = ?")?;
        Ok(query.query_row([id], |row| row.get(0))?)
    }

    pub fn order(&self, item: u32) -> Result<i64> {
        Ok(self.0.get()?.prepare_cached("INSERT INTO orders (item) VALUES (?)")?.insert([item])?)
    }

    pub fn write_receipt(&self, order: i64) -> Result<()> {
        let sql = "UPDATE orders SET receipt = 'for item ' || item WHERE id = ?";
        self.0.get()?.prepare_cached(sql)?.execute([order])?;
        Ok(())
    }

    pub fn password_hash(&self) -> Result<String> {
        let database = self.0.get()?;
        let mut query = database.prepare_cached("SELECT hash FROM accounts")?;
        Ok(query.query_row([], |row| row.get(0))?)
    }
}

pub fn check_password(hash: &str) -> Result<()> {
    if bcrypt::verify(PASSWORD, hash)? { Ok(()) } else { Err("wrong password".into()) }
}

impl ManageConnection for Database {
    type Connection = Connection;
    type Error = rusqlite::Error;

    fn connect(&self) -> rusqlite::Result<Connection> {
        let connection = Connection::open(&self.0)?;
        connection.busy_timeout(Duration::from_secs(30))?;
        connection.execute_batch("PRAGMA synchronous = NORMAL")?;
        Ok(connection)
    }

    fn is_valid(&self, connection: &mut Connection) -> rusqlite::Result<()> {
        connection.execute_batch("SELECT 1")
    }

    fn has_broken(&self, _: &mut Connection) -> bool {
        false
    }
}
