use std::io::ErrorKind;
use std::os::unix::fs::symlink;

use overspill::fs::Dir;

use crate::files::{in_folder, make_fifo, names};

#[test]
fn ordinary_names_are_stored_as_they_are() {
    in_folder(|folder| async move {
        let dir = Dir::open(&folder).await?;
        dir.create_dir_all("a b/端口").await?;
        dir.create_dir_all("a b").await?;
        for name in ["plain", "a b/端口/café", "./dotted..name", &"n".repeat(255)] {
            dir.write(name, "first").await?;
            dir.write_atomic(name, name).await?;
            assert_eq!(
                (dir.read(name).await?, std::fs::read(folder.join(name))?),
                (name.into(), name.into())
            );
            assert_eq!(dir.metadata(name).await?.len(), name.len() as u64);
            dir.rename(name, "a b/moved").await?;
            dir.remove_file("a b/moved").await?;
        }
        dir.create_file("parts").await?.write_all_at("x", 2).await?;
        assert_eq!(dir.open_file("parts").await?.read_at(&mut [0; 8], 0).await?, 3);
        dir.remove_dir("a b/端口").await?;
        std::fs::write(folder.join(".overspill-tmp-left"), "")?;
        assert_eq!(names(&dir.read_dir("").await?), ["a b", "parts"]);
        assert_eq!(dir.read("a b").await.unwrap_err().kind(), ErrorKind::IsADirectory);
        assert_eq!(dir.remove_dir("").await.unwrap_err().kind(), ErrorKind::InvalidInput);
        Ok(())
    });
}

#[test]
fn no_name_leads_out() {
    in_folder(|folder| async move {
        let (root, secret) = (folder.join("root"), folder.join("secret"));
        std::fs::create_dir(&root).and(std::fs::write(&secret, "secret"))?;
        symlink("..", root.join("up")).and(symlink(&secret, root.join("link")))?;
        let dir = Dir::open(&root).await?;
        dir.write("inside", "inside").await?;

        let absolute = secret.to_str().unwrap();
        for name in [
            "../secret",
            "a/../../secret",
            absolute,
            "up/secret",
            "up/new",
            "nul\0",
            ".overspill-tmp-1",
        ] {
            let results = [
                dir.read(name).await.map(drop),
                dir.open_file(name).await.map(drop),
                dir.metadata(name).await.map(drop),
                dir.read_dir(name).await.map(drop),
                dir.write(name, "x").await,
                dir.write_atomic(name, "x").await,
                dir.create_file(name).await.map(drop),
                dir.create_dir_all(name).await,
                dir.rename("inside", name).await,
                dir.rename(name, "stolen").await,
                dir.remove_file(name).await,
            ];
            for (index, result) in results.into_iter().enumerate() {
                assert_eq!(
                    result.map_err(|error| error.kind()),
                    Err(ErrorKind::PermissionDenied),
                    "{name} {index}"
                );
            }
        }
        make_fifo(&root.join("fifo"))?;
        for name in ["link", "fifo"] {
            assert_eq!(dir.read(name).await.unwrap_err().kind(), ErrorKind::PermissionDenied);
            assert_eq!(dir.write(name, "x").await.unwrap_err().kind(), ErrorKind::PermissionDenied);
        }
        assert_eq!(
            dir.write_atomic("fifo", "x").await.unwrap_err().kind(),
            ErrorKind::PermissionDenied
        );
        dir.write_atomic("link", "replaced").await?;
        assert_eq!(
            (std::fs::read(&secret)?, std::fs::read_dir(&folder)?.count()),
            (b"secret".into(), 2)
        );
        Ok(())
    });
}

#[test]
#[cfg_attr(overspill_portable, ignore = "no link is followed")]
fn a_link_that_stays_inside_is_followed() {
    in_folder(|folder| async move {
        let dir = Dir::open(&folder).await?;
        dir.create_dir_all("v2").await?;
        symlink("v2/../v2", folder.join("latest"))?;
        dir.write_atomic("latest/app", "two").await?;
        assert_eq!(dir.read("v2/app").await?, b"two");
        Ok(())
    });
}

#[test]
fn a_directory_and_its_files_outlive_the_runtime_that_opened_them() {
    let folder = tempfile::tempdir().unwrap();
    let (dir, inside, plain) = crate::common::runtime(1).block_on(async {
        let dir = Dir::open(folder.path()).await.unwrap();
        let inside = dir.create_file("inside").await.unwrap();
        (dir, inside, overspill::fs::File::create(folder.path().join("plain")).await.unwrap())
    });
    crate::common::runtime(1).block_on(async {
        dir.write("new", "x").await.unwrap();
        inside.write_all_at("x", 0).await.unwrap();
        plain.write_all_at("x", 0).await.unwrap();
        for name in ["new", "inside", "plain"] {
            assert_eq!(dir.metadata(name).await.unwrap().len(), 1, "{name}");
        }
    });
}
