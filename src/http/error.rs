//! hyper's errors, as ours.

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Converts hyper's error, adding its cause, which hyper's own text leaves out.
pub(super) fn failed(error: hyper::Error) -> std::io::Error {
    let causes = std::iter::successors(Some::<&dyn std::error::Error>(&error), |it| it.source());
    let kind = causes
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>())
        .next()
        .map(std::io::Error::kind);
    std::io::Error::new(kind.unwrap_or(std::io::ErrorKind::Other), Failure(error))
}

#[derive(Debug)]
struct Failure(hyper::Error);

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match std::error::Error::source(&self.0) {
            Some(cause) => write!(f, "{}: {cause}", self.0),
            None => self.0.fmt(f),
        }
    }
}

impl std::error::Error for Failure {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.0)
    }
}
