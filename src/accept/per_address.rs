//! The limit on connections from one address.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use super::screening::Hook;
use crate::sync::Mutex;

/// Open connections by address. An address with none has no entry.
type Counts = Arc<Mutex<HashMap<IpAddr, usize>>>;

/// One connection's place in the count, until it is dropped.
struct Place(Counts, IpAddr);

/// A hook that refuses an address which has `limit` connections.
pub(super) fn hook(limit: usize) -> Hook {
    let counts = Counts::default();
    Hook::new(move |client: SocketAddr| {
        let ip = counted_as(client.ip());
        let mut all = counts.lock();
        let open = all.entry(ip).or_default();
        if *open >= limit {
            return Err(io::Error::other("it has `max_connections_per_address` open"));
        }
        *open += 1;
        Ok(Place(counts.clone(), ip))
    })
}

/// An IPv6 client can choose any address in its /64, so those count as one.
fn counted_as(ip: IpAddr) -> IpAddr {
    // A listener on `[::]` sees IPv4 clients in IPv6 form.
    match ip.to_canonical() {
        IpAddr::V4(ip) => ip.into(),
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() & (u128::MAX << 64)).into(),
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut all = self.0.lock();
        match all.get_mut(&self.1) {
            Some(open @ 2..) => *open -= 1,
            _ => _ = all.remove(&self.1),
        }
    }
}
