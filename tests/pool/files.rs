use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use overspill::fs::{self, File};
use overspill::pool::IoPool;
use overspill::{Runtime, spawn};
use rustix::fs::{Advice, CWD, FileType, Mode, fadvise, mknodat};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::common::*;
use crate::submitting::held_by;

/// Runs a test as a task, with an empty folder on the same disk as the build.
pub fn in_folder<F: Future<Output = io::Result<()>> + Send + 'static>(
    test: impl FnOnce(PathBuf) -> F,
) {
    let (runtime, folder) =
        (runtime(2), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    finish(runtime.spawn(test(folder.path().to_owned()))).unwrap().unwrap();
}

pub fn make_fifo(path: &std::path::Path) -> io::Result<()> {
    Ok(mknodat(CWD, path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?)
}

pub fn names(entries: &[fs::DirEntry]) -> Vec<&str> {
    entries.iter().map(|entry| entry.file_name().to_str().unwrap()).collect()
}

#[test]
fn files_of_any_size_read_back_whole_whether_cached_or_not() {
    in_folder(|folder| async move {
        for len in [0, 1, 4096, 50_000, 256 << 10, (256 << 10) + 1, 3 << 20] {
            let (path, contents) = (folder.join(len.to_string()), pattern(len));
            fs::write(&path, &contents[..]).await?;
            assert!(std::fs::read(&path)? == contents && fs::read(&path).await? == contents);
            let file = File::open(&path).await?;
            file.sync_all().await?;
            // Evict the second half, and then all of it.
            for from in [len as u64 / 2, 0] {
                fadvise(&file, from, None, Advice::DontNeed)?;
                assert!(fs::read(&path).await? == contents);
                fadvise(&file, from, None, Advice::DontNeed)?;
                let mut buf = vec![0; len];
                file.read_exact_at(&mut buf, 0).await?;
                assert!(buf == contents);
            }
        }
        Ok(())
    });
}

#[test]
fn files_without_a_length_are_read_to_their_end() {
    in_folder(|folder| async move {
        assert!(fs::read_to_string("/proc/self/status").await?.contains("VmRSS"));
        let fifo = folder.join("fifo");
        make_fifo(&fifo)?;
        let reader = spawn(fs::read(fifo.clone()));
        overspill::time::sleep(10 * MS).await;
        fs::write(&fifo, pattern(200_000)).await?;
        assert!(reader.await?? == pattern(200_000));
        Ok(())
    });
}

#[test]
#[cfg_attr(overspill_portable, ignore = "needs to ask the page cache")]
fn a_cached_read_needs_no_io_thread() {
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    std::fs::write(&file, "cached").unwrap();
    let nowait = rustix::io::ReadWriteFlags::NOWAIT;
    let answers =
        rustix::io::preadv2(&file, &mut [io::IoSliceMut::new(&mut [0])], 0, nowait).is_ok();

    let (pool, disk) = (IoPool::builder().threads(1).build().unwrap(), Gate::default());
    let runtime = Runtime::builder().workers(1).io_pool(pool.clone()).build().unwrap();
    pool.spawn(held_by(&disk)).unwrap();
    eventually("the pool is stuck", || disk.arrived() == 1);
    let read = runtime.spawn(fs::read(file.path().to_owned()));
    eventually("it is answered or queued", || read.is_finished() || pool.stats().queued == 1);
    // Some file systems, tmpfs for one, cannot answer without waiting.
    assert_eq!(read.is_finished(), answers);
    disk.open();
    assert_eq!(finish(read).unwrap().unwrap(), b"cached");
}

#[test]
fn positional_io_from_many_tasks_lands_where_it_was_aimed() {
    in_folder(|folder| async move {
        let (file, contents) = (File::create(folder.join("parts")).await?, pattern(64_000));
        let write = |(index, part): (usize, &[u8])| {
            let (file, part) = (file.clone(), part.to_vec());
            spawn(async move { file.write_all_at(part, index as u64 * 1000).await })
        };
        for write in contents.chunks(1000).enumerate().rev().map(write).collect::<Vec<_>>() {
            write.await??;
        }
        assert!(std::fs::read(folder.join("parts"))? == contents);

        let far = 5 << 30;
        file.write_all_at("far", far).await?;
        let mut buf = [0; 8];
        assert_eq!((file.read_at(&mut buf, far).await?, &buf[..3]), (3, &b"far"[..]));
        assert_eq!(
            file.read_exact_at(&mut buf, far).await.unwrap_err().kind(),
            ErrorKind::UnexpectedEof
        );
        assert!(file.read_at(&mut buf, u64::MAX).await.is_err());
        file.set_len(10).await?;
        file.sync_data().await?;
        assert_eq!((file.metadata().await?.len(), file.read_at(&mut buf, 10).await?), (10, 0));
        Ok(())
    });
}

#[test]
fn readers_of_an_atomic_write_see_one_whole_version_and_its_mode_is_kept() {
    in_folder(|folder| async move {
        let path = folder.join("n".repeat(255));
        fs::write_atomic(&path, vec![0; 30_000]).await?;
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o660))?;
        let writers: Vec<_> =
            (1..=20).map(|n| spawn(fs::write_atomic(path.clone(), vec![n; 30_000]))).collect();
        while !writers.iter().all(|writer| writer.is_finished()) {
            let seen = fs::read(&path).await?;
            assert!(seen == vec![seen[0]; 30_000]);
        }
        for writer in writers {
            writer.await??;
        }
        assert_eq!(fs::metadata(&path).await?.permissions().mode() & 0o777, 0o660);
        assert_eq!(fs::read_dir(&folder).await?.len(), 1);
        Ok(())
    });
}

#[test]
fn a_write_that_fails_says_so_and_an_atomic_one_keeps_the_old_file() {
    alone(|| {
        in_folder(|folder| async move {
            signal_hook::flag::register(signal_hook::consts::SIGXFSZ, std::sync::Arc::default())?;
            setrlimit(
                Resource::Fsize,
                Rlimit { current: Some(1000), ..getrlimit(Resource::Fsize) },
            )?;
            let path = folder.join("small");
            assert_eq!(
                fs::write(&path, [1; 2000]).await.unwrap_err().kind(),
                ErrorKind::FileTooLarge
            );
            fs::write_atomic(&path, "old").await?;
            assert_eq!(
                fs::write_atomic(&path, [1; 2000]).await.unwrap_err().kind(),
                ErrorKind::FileTooLarge
            );
            assert_eq!(fs::read(&path).await?, b"old");
            assert_eq!(names(&fs::read_dir(&folder).await?), ["small"]);
            Ok(())
        });
    });
}

#[test]
fn directories_are_made_listed_renamed_and_removed_and_errors_name_the_path() {
    in_folder(|folder| async move {
        fs::create_dir_all(folder.join("b/deep")).await?;
        fs::create_dir(folder.join("c")).await?;
        fs::write(folder.join("z"), [0xff]).await?;
        fs::rename(folder.join("z"), folder.join("a")).await?;
        let entries = fs::read_dir(&folder).await?;
        assert_eq!(names(&entries), ["a", "b", "c"]);
        assert!(entries[0].is_file() && entries[1].is_dir() && !entries[2].is_symlink());
        assert_eq!(
            fs::read_to_string(folder.join("a")).await.unwrap_err().kind(),
            ErrorKind::InvalidData
        );
        assert_eq!(fs::read(folder.join("b")).await.unwrap_err().kind(), ErrorKind::IsADirectory);

        fs::remove_file(folder.join("a")).await?;
        fs::remove_dir_all(folder.join("b")).await?;
        fs::remove_dir(folder.join("c")).await?;
        assert_eq!(fs::read_dir(&folder).await?, []);
        let error = fs::read(folder.join("two\nlines")).await.unwrap_err();
        assert!(error.kind() == ErrorKind::NotFound && error.to_string().contains("two\\nlines"));
        Ok(())
    });
}

#[test]
fn reads_that_wait_for_the_pool_hold_no_descriptors() {
    alone(|| {
        in_folder(|folder| async move {
            let path = folder.join("large");
            fs::write(&path, pattern(300_000)).await?;
            setrlimit(
                Resource::Nofile,
                Rlimit { current: Some(256), ..getrlimit(Resource::Nofile) },
            )?;
            let read = |_| fs::read(path.clone());
            let reads: Vec<_> = (0..1_000)
                .map(read)
                .map(|read| spawn(async { read.await.map(|all| all.len()) }))
                .collect();
            for read in reads {
                assert_eq!(read.await??, 300_000);
            }
            Ok(())
        });
    });
}
