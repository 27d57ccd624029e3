//! DELETE, MKCOL, MOVE and COPY.

use std::pin::pin;

use hyper::StatusCode;

use super::conditions::Conditions;
use super::upload::RequestBody;
use super::{Answer, Count, Exchange, LOG, Refusal, empty, stored};
use crate::files::store::{Copying, Name, TreeJob};

/// How far into a folder a request reaches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Depth {
    Zero,
    One,
    Infinity,
}

impl Exchange<'_> {
    pub(super) fn depth(&self) -> Result<Depth, Refusal> {
        match self.header("depth").unwrap_or("infinity") {
            "0" => Ok(Depth::Zero),
            "1" => Ok(Depth::One),
            depth if depth.eq_ignore_ascii_case("infinity") => Ok(Depth::Infinity),
            _ => Err(Refusal::invalid("`Depth` must be 0, 1 or infinity")),
        }
    }

    pub(super) async fn delete(&self) -> Answer {
        let (name, store) = (Name::parse_entry(&self.path()?)?, self.shared.store.clone());
        let (conditions, disk) = (Conditions::of(&self.head.headers), self.shared.disk.clone());
        // Only an empty folder can go at once, as a condition needs, or with nothing beneath it.
        if conditions.restrict_change() || self.depth()? != Depth::Infinity {
            disk.run(move || conditions.change(&store, &name, || store.delete(&name))).await??;
        } else {
            TreeJob::remove(store, name).run(disk).await?;
        }
        self.count(Count::Deletes, 1);
        tracing::info!(target: LOG, "{self}: done");
        Ok(empty(StatusCode::NO_CONTENT))
    }

    pub(super) async fn make_folder(&self, body: impl RequestBody) -> Answer {
        let (name, store) = (Name::parse(&self.path()?)?, self.shared.store.clone());
        if !self.read(pin!(body), 1).await?.0.is_empty() {
            return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "MKCOL takes no body"));
        }
        let exists = || Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "it exists already");
        name.file_name().ok_or_else(exists)?;
        match self.shared.disk.clone().run(move || store.make_directory(&name)).await? {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => return Err(exists()),
            made => made?,
        }
        tracing::info!(target: LOG, "{self}: done");
        Ok(stored(false))
    }

    pub(super) async fn move_or_copy(&self) -> Answer {
        let (from, to) = (Name::parse_entry(&self.path()?)?, self.destination()?);
        let (store, disk) = (self.shared.store.clone(), self.shared.disk.clone());
        let overwrite = match self.header("overwrite").unwrap_or("T") {
            "T" | "t" => true,
            "F" | "f" => false,
            _ => return Err(Refusal::invalid("`Overwrite` must be T or F")),
        };
        let conditions = Conditions::of(&self.head.headers);
        if conditions.restrict_change() {
            let (store, from) = (store.clone(), from.clone());
            disk.clone().run(move || conditions.check_change(&store, &from)).await??;
        }
        let href = self.href(&to, false);
        let job = match (self.head.method.as_str(), self.depth()?) {
            ("MOVE", _) => TreeJob::rename(store, from, to, overwrite),
            (_, Depth::One) => {
                return Err(Refusal::invalid("a COPY's `Depth` must be 0 or infinity"));
            }
            (_, depth) => {
                let (deep, shared) = (depth == Depth::Infinity, self.shared.clone());
                let check_size = Box::new(move |size| shared.check_size(size));
                Copying { store, overwrite, deep, check_size }.job(from, to)
            }
        };
        let replaced = job.run(disk).await?;
        tracing::info!(target: LOG, "{self}: to {href:?}");
        Ok(stored(replaced))
    }
}
