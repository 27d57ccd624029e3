//! The limits of the process's cgroup.

use std::path::Path;

use super::threads::read_number;

/// The lowest limit of the process's cgroup and those above it, as systemd or a container sets them. The two
/// versions of cgroups may keep it in different `files`.
pub(crate) fn cgroup_limit(controller: &str, files: &[&str]) -> usize {
    let cgroups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    lowest(&cgroups, Path::new("/sys/fs/cgroup"), controller, files)
}

/// A line is `id:controllers:/path`. Version 2 names no controller, and version 1 has a folder for each.
fn lowest(cgroups: &str, mount: &Path, controller: &str, files: &[&str]) -> usize {
    let mut lowest = usize::MAX;
    for (named, own) in cgroups.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"))
    {
        for group in Path::new(own).ancestors().filter(|_| named.is_empty() || named == controller)
        {
            let limit = |file| read_number(mount.join(named).join(group).join(file));
            lowest = files.iter().filter_map(limit).fold(lowest, usize::min);
        }
    }
    lowest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_found_under_either_version_of_cgroups() {
        let mount = tempfile::tempdir().unwrap();
        for (group, most) in [("slice", "300"), ("slice/unit", "max"), ("pids", "100")] {
            std::fs::create_dir_all(mount.path().join(group)).unwrap();
            std::fs::write(mount.path().join(group).join("pids.max"), most).unwrap();
        }
        let limit = |cgroups| lowest(cgroups, mount.path(), "pids", &["pids.max"]);
        assert_eq!(limit("0::/slice/unit\n"), 300);
        // A container sees its own group at the top, under the host's name for it.
        assert_eq!(limit("5:cpu:/slice\n4:pids:/docker/1\n0::/\n"), 100);
        assert_eq!(limit(""), usize::MAX);
    }
}
