//! `rm -r`.

use std::io::{self, ErrorKind};

use crate::batch::{Batch, join};

pub async fn remove_all(batch: Batch, name: String) -> io::Result<()> {
    // An unset variable in a script must not empty the store.
    if name.split('/').all(|part| matches!(part, "" | ".")) {
        return Err(io::Error::other("cannot remove the whole store: name what is in it"));
    }
    // The name itself must be there, so this is not `remove_or_list`.
    let mut level = match batch.client.delete(&name).await {
        Err(error) if error.kind() == ErrorKind::InvalidInput => children(&batch, &name).await?,
        removed => return removed,
    };
    let mut emptied = vec![vec![name]];
    while !level.is_empty() {
        batch.bar.inc_length(level.len() as u64);
        let full = batch.each(level, remove_or_list).await?;
        let (directories, children): (Vec<_>, Vec<_>) = full.into_iter().flatten().unzip();
        emptied.push(directories);
        level = children.concat();
    }
    batch.finish()?;
    for directories in emptied.into_iter().rev() {
        batch.each(directories, remove).await?;
    }
    batch.finish()
}

/// Gives a directory that is not empty, with its children. Removal is tried first because a link to a
/// directory lists like one, and what it leads to must stay.
async fn remove_or_list(batch: Batch, name: String) -> io::Result<Option<(String, Vec<String>)>> {
    batch.bar.inc(1);
    match remove(batch.clone(), name.clone()).await {
        Err(error) if error.kind() == ErrorKind::InvalidInput => {
            children(&batch, &name).await.map(|children| Some((name, children)))
        }
        removed => removed.map(|()| None),
    }
}

/// It may have gone already, by eviction or at another client's request.
async fn remove(batch: Batch, name: String) -> io::Result<()> {
    match batch.client.delete(&name).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

async fn children(batch: &Batch, directory: &str) -> io::Result<Vec<String>> {
    Ok(batch.list(directory).await?.iter().map(|entry| join(directory, entry.name())).collect())
}
