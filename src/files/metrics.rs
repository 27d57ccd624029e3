//! The file service's counters, as metrics.

use super::{Disk, Service};
use crate::metrics::{Metrics, Page, sources};

impl Metrics {
    /// Adds a file service, and its pool.
    pub fn watch_files(&self, name: &str, service: &Service) {
        let service = service.clone();
        self.watch("files", name, move |page, name| add_samples(page, name, &service));
    }
}

fn add_samples(page: &mut Page, name: &str, service: &Service) {
    let stats = service.stats();
    page.with(&[("service", name)])
        .add("files_requests_total", stats.requests, "Requests answered.")
        .add("files_refused_total", stats.refused, "Requests refused for the client's own reasons.")
        .add("files_failed_total", stats.failed, "Requests that the server could not carry out.")
        .add("files_uploads_total", stats.uploads, "Uploads acknowledged.")
        .add("files_downloads_total", stats.downloads, "Downloads begun.")
        .add("files_deletes_total", stats.deletes, "Deletes acknowledged.")
        .add("files_uploaded_bytes_total", stats.uploaded_bytes, "The length of those uploads.")
        .add(
            "files_downloaded_bytes_total",
            stats.downloaded_bytes,
            "The length of those downloads.",
        );
    match service.disk() {
        Disk::Io(disk) => sources::pool(page, &format!("{name} disk"), disk.stats()),
        Disk::Pool(disk) => sources::pool(page, &format!("{name} disk"), disk.stats()),
        Disk::InPlace => {}
    }
}
