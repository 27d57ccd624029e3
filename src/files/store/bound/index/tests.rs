use super::*;

const BLOCK: u64 = 10;

/// Each file's size and last use.
type Model = BTreeMap<PathBuf, (u64, Time)>;

fn total(model: &Model) -> Total {
    let above = model.keys().flat_map(|path| path.ancestors().skip(1));
    let folders = BTreeSet::from_iter(above.filter(|path| path.file_name().is_some()));
    let files: u64 = model.values().map(|&(size, _)| space(size, BLOCK)).sum();
    Total {
        bytes: model.values().map(|(size, _)| size).sum(),
        space: files + BLOCK * folders.len() as u64,
        files: model.len() as u64,
    }
}

fn are_related(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

#[test]
fn it_agrees_with_a_flat_map_and_frees_every_node() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut index, mut model) = (Index::new(BLOCK), Model::new());
    for time in 0..5000 {
        let mut path = || {
            let parts = (0..random.u8(1..4)).map(|_| ["a", "b", "c"][random.usize(..3)]);
            PathBuf::from_iter(std::iter::once(".").chain(parts))
        };
        let (path, to) = (path(), path());
        match random.u8(..4) {
            0 => {
                index.forget(&path);
                model.retain(|name, _| !name.starts_with(&path));
            }
            1 if index.contains(&path) && !are_related(&path, &to) => {
                index.rename(&path, &to);
                model.retain(|name, _| !are_related(name, &to));
                let moved = |name: PathBuf| match name.strip_prefix(&path) {
                    Ok(rest) => to.iter().chain(rest).collect(),
                    Err(_) => name,
                };
                model = model.into_iter().map(|(name, file)| (moved(name), file)).collect();
            }
            _ => {
                let size = random.u64(..30);
                index.record(&path, size, time);
                model.retain(|name, _| !are_related(name, &path));
                model.insert(path, (size, time));
            }
        }
        assert_eq!(index.total(), total(&model));
        if time % 10 == 0 {
            let mut expected = Vec::from_iter(model.clone());
            expected.sort_by_key(|(_, (_, used))| *used);
            let found = index.used_before(Time::MAX).map(|it| (it.path, (it.size, it.used)));
            assert_eq!(Vec::from_iter(found), expected);
        }
    }
    index.begin_scan();
    index.forget_unseen();
    while index.free_one() {}
    assert_eq!((index.nodes.len(), index.order.len()), (1, 0));
}

#[test]
fn a_scan_forgets_what_it_missed_unless_that_has_moved() {
    let mut index = Index::new(0);
    for path in ["./seen", "./gone/f", "./old/f"] {
        index.record(Path::new(path), 1, 1);
    }
    index.begin_scan();
    index.record(Path::new("./seen"), 1, 1);
    index.rename(Path::new("./old"), Path::new("./new"));
    index.forget_unseen();
    let left = BTreeSet::from_iter(index.used_before(2).map(|file| file.path));
    assert_eq!(left, ["./new/f", "./seen"].map(PathBuf::from).into());
}
