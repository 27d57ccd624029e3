//! DELETE, MKCOL, MOVE and COPY.

use std::pin::pin;

use hyper::StatusCode;

use super::upload::RequestBody;
use super::{Answer, Exchange, Refusal, empty, stored};
use crate::files::server::stats::Count;
use crate::files::store::{Name, Parents, Reach, Replace, Transfer};
use crate::files::{LOG, mode};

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

    fn reach(&self) -> Result<Reach, Refusal> {
        Ok(if self.depth()? == Depth::Infinity { Reach::Everything } else { Reach::Itself })
    }

    /// A body might say which part of a folder is meant.
    async fn refuse_body(&self, body: impl RequestBody) -> Result<(), Refusal> {
        if self.read(pin!(body), 1).await?.0.is_empty() {
            return Ok(());
        }
        let why = format!("{} takes no body", self.head.method);
        Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why))
    }

    pub(super) async fn delete(&self, body: impl RequestBody) -> Answer {
        let name = Name::parse_entry(&self.path()?)?;
        let (reach, condition) = (self.reach()?, self.condition()?);
        self.refuse_body(body).await?;
        self.shared.run(async move |store| store.remove(&name, reach, &condition).await).await?;
        self.shared.count(Count::Deletes, 1);
        tracing::info!(target: LOG, "{self}: done");
        Ok(empty(StatusCode::NO_CONTENT))
    }

    pub(super) async fn make_folder(&self, body: impl RequestBody) -> Answer {
        let (name, condition) = (Name::parse(&self.path()?)?, self.condition()?);
        self.refuse_body(body).await?;
        let made = self.shared.run(async move |store| {
            store.make_folder(&name, mode::to_system(0o777), Parents::Require, &condition).await
        });
        if made.await?.is_some() {
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "it exists already"));
        }
        tracing::info!(target: LOG, "{self}: done");
        Ok(empty(StatusCode::CREATED))
    }

    pub(super) async fn move_or_copy(&self, body: impl RequestBody) -> Answer {
        let transfer = Transfer {
            from: Name::parse_entry(&self.path()?)?,
            to: self.destination()?,
            condition: self.condition()?,
            reach: self.reach()?,
            replace: match self.header("overwrite").unwrap_or("T") {
                "T" | "t" => Replace::Anything,
                "F" | "f" => Replace::Nothing,
                _ => return Err(Refusal::invalid("`Overwrite` must be T or F")),
            },
            parents: Parents::Require,
        };
        self.refuse_body(body).await?;
        let href = self.href(&transfer.to, false);
        let outcome = if self.head.method == "MOVE" {
            self.shared.run(async move |store| store.rename(&transfer).await).await?
        } else if self.depth()? == Depth::One {
            return Err(Refusal::invalid("a COPY's `Depth` must be 0 or infinity"));
        } else {
            let modified = self.stated_time()?;
            self.shared.run(async move |store| store.copy(&transfer, modified).await).await?
        };
        tracing::info!(target: LOG, "{self}: to {href:?}");
        Ok(stored(&outcome))
    }
}
