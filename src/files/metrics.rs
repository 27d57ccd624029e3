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
        )
        .add("files_hits_total", stats.hits, "Requests for a file that found it.")
        .add("files_misses_total", stats.misses, "Requests for a file that did not find it.")
        .add("files_evictions_total", stats.evictions, "Files removed to keep the store's bound.")
        .add("files_evicted_bytes_total", stats.evicted_bytes, "The length of those files.");
    for (metric, value, help) in [
        ("files_stored_bytes", stats.stored_bytes, "The length of the files in a bounded store."),
        ("files_stored_files", stats.stored_files, "The number of those files."),
        ("files_max_store_bytes", stats.max_store_size, "The bound on the space that they take."),
    ] {
        if let Some(value) = value {
            page.with(&[("service", name)]).add(metric, value, help);
        }
    }
    match service.disk() {
        Disk::Io(disk) => sources::pool(page, &format!("{name} disk"), disk.stats()),
        Disk::Pool(disk) => sources::pool(page, &format!("{name} disk"), disk.stats()),
        Disk::InPlace => {}
    }
}
