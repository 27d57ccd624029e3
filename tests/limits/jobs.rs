//! The main jobs. `OVERSPILL_SCALE=10` makes each ten times as large, under the same cap unless its
//! memory must grow with it.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{fs, thread};

use overspill::files::Client;
use overspill::pool::Pool;
use overspill::server::Mode;
use overspill::task::TaskPool;

use crate::common::*;
use crate::files::Store;
use crate::http::{GET, Site, hello};
use crate::{cap_memory, server};

const MIB: usize = 1 << 20;

fn scaled(usual: usize) -> usize {
    usual * std::env::var("OVERSPILL_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

#[test]
fn an_echo_of_256_mib() {
    alone(|| {
        cap_memory(48);
        let (block, mut echoed) = (pattern(MIB), vec![0; MIB]);
        for mode in [Mode::Reactor, Mode::ThreadPerConnection] {
            let fixture = server::serve(server::options(mode), server::echo());
            let client = fixture.connect();
            thread::scope(|scope| {
                scope.spawn(|| (0..scaled(256)).for_each(|_| (&client).write_all(&block).unwrap()));
                for _ in 0..scaled(256) {
                    (&client).read_exact(&mut echoed).unwrap();
                    assert!(echoed == block);
                }
            });
        }
    });
}

#[test]
fn ten_thousand_pipelined_http_requests() {
    alone(|| {
        cap_memory(48);
        let site = Site::new(hello(), |it| it);
        let client = site.send("");
        let greetings = thread::scope(|scope| {
            scope.spawn(|| {
                (0..scaled(10_000)).for_each(|_| (&client).write_all(GET.as_bytes()).unwrap());
                client.shutdown(std::net::Shutdown::Write).unwrap();
            });
            let lines = io::BufRead::lines(io::BufReader::new(&client));
            lines.filter(|line| line.as_ref().unwrap().starts_with("hello")).count()
        });
        assert_eq!(greetings, scaled(10_000));
    });
}

#[test]
fn a_file_of_128_mib_there_and_back() {
    alone(|| {
        cap_memory(96);
        let (store, block) = (Store::new(), pattern(MIB));
        let local = store.data.with_file_name("local");
        let mut file = fs::File::create(&local).unwrap();
        (0..scaled(128)).for_each(|_| file.write_all(&block).unwrap());
        store.run(Client::builder(), async |client| {
            client.upload("f").file(&local).await?;
            fs::remove_file(&local)?;
            assert_eq!(client.download("f").file(&local).await?, (scaled(128) * MIB) as u64);
            Ok(())
        });
        let (mut file, mut read) = (fs::File::open(&local).unwrap(), vec![0; MIB]);
        assert!((0..scaled(128)).all(|_| file.read_exact(&mut read).is_ok() && read == block));
    });
}

#[test]
fn a_listing_of_ten_thousand_names() {
    alone(|| {
        cap_memory(96);
        let (store, names) = (Store::new(), || (0..scaled(10_000)).map(|n| format!("{n:08}")));
        // Links, since freed inodes slow down whoever makes files next.
        for (index, name) in names().enumerate() {
            let first = store.data.with_file_name((index / 1000).to_string());
            fs::write(&first, "").and(fs::hard_link(&first, store.data.join(name))).unwrap();
        }
        store.run(Client::builder(), async |client| {
            let mut listing = client.list("");
            for name in names() {
                assert_eq!(listing.next_entry().await?.unwrap().name(), name);
            }
            assert_eq!(listing.next_entry().await?, None);
            Ok(())
        });
    });
}

#[test]
fn a_million_closures() {
    static DONE: AtomicUsize = AtomicUsize::new(0);
    alone(|| {
        cap_memory(32);
        let pool = Pool::builder().capacity(2).build().unwrap();
        (0..scaled(1_000_000))
            .for_each(|n| pool.submit(move || _ = DONE.fetch_add(n % 2, SeqCst)).unwrap());
        pool.wait_idle();
        assert_eq!(DONE.load(SeqCst), scaled(500_000));
    });
}

#[test]
fn fifty_thousand_tasks_at_once() {
    alone(|| {
        cap_memory(32 + scaled(40) as u64);
        let (count, done) = (scaled(50_000), Arc::new(AtomicUsize::new(0)));
        let runtime =
            overspill::Runtime::builder().workers(2).max_temporary_threads(4).build().unwrap();
        runtime.block_on(async {
            let pool = TaskPool::builder().capacity(count).build().unwrap();
            let (release, released) = async_channel::bounded::<()>(1);
            for (released, done) in std::iter::repeat_n((released, done.clone()), count) {
                let task = async move {
                    let _ = released.recv().await;
                    overspill::time::sleep(MS).await;
                    done.fetch_add(1, SeqCst)
                };
                pool.submit(task).await.unwrap();
            }
            assert_eq!(pool.stats().busy, count);
            drop(release);
            pool.shutdown(4 * PATIENCE).await.unwrap();
        });
        assert_eq!(done.load(SeqCst), count);
    });
}
