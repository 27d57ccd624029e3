//! What a client must pass before its handshake: a balancer's header, and then the hooks.

use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::{fmt, io, mem};

use super::header::Addresses;
use super::{Client, Options, ProxyProtocol, per_address};
use crate::unwind;

/// Whatever a hook wants kept until the connection ends.
type Guard = Box<dyn Send + Sync>;
type HookFn = dyn Fn(SocketAddr) -> io::Result<Guard> + Send + Sync;

/// Admits or refuses a client, by its address.
pub(crate) struct Hook(AssertUnwindSafe<Arc<HookFn>>);

/// What screening leaves with a connection. One that was not screened has none.
#[derive(Default)]
pub(crate) struct Pass {
    /// The address that the client connected to, as its balancer told.
    pub(crate) destination: Option<SocketAddr>,
    guards: Vec<Guard>,
}

pub(super) struct Screening {
    proxy: Option<ProxyProtocol>,
    /// Apart from the user's hooks, since it never blocks.
    per_address: Option<Hook>,
    hooks: Vec<Hook>,
}

impl Screening {
    pub(super) fn new(options: &Options) -> Self {
        let per_address = options.per_address.map(per_address::hook);
        Self { proxy: options.proxy.clone(), per_address, hooks: options.hooks.clone() }
    }

    /// Does what cannot wait or block, so that one address's flood takes no place from the others.
    /// Says whether [`finish`](Self::finish) has more to do.
    pub(super) fn begin<T>(&self, client: &mut Client<T>) -> io::Result<bool> {
        if self.proxy_for(client).is_some() {
            return Ok(true);
        }
        ask(self.per_address.as_slice(), client)?;
        Ok(!self.hooks.is_empty())
    }

    /// Does the rest, in the connection's own task. `None` if the server stopped waiting, to shut down.
    ///
    /// `nonblocking` is the mode that the socket has.
    pub(super) async fn finish<T>(
        &self,
        client: &mut Client<T>,
        nonblocking: bool,
    ) -> Option<io::Result<()>> {
        if let Some(proxy) = self.proxy_for(client) {
            let header =
                client.permit.while_serving(proxy.read(&client.socket, nonblocking)).await?;
            if let Err(error) = self.believe(header, client) {
                return Some(Err(error));
            }
        }
        Some(ask(&self.hooks, client))
    }

    fn believe<T>(
        &self,
        header: io::Result<Option<Addresses>>,
        client: &mut Client<T>,
    ) -> io::Result<()> {
        if let Some(addresses) = header.map_err(|error| client.blame(error))? {
            client.peer = Some(addresses.source);
            client.pass.get_or_insert_default().destination = Some(addresses.destination);
        }
        ask(self.per_address.as_slice(), client)
    }

    fn proxy_for<T>(&self, client: &Client<T>) -> Option<&ProxyProtocol> {
        self.proxy.as_ref().filter(|proxy| proxy.trusts(client.link))
    }
}

fn ask<T>(hooks: &[Hook], client: &mut Client<T>) -> io::Result<()> {
    let Some(peer) = client.peer else { return Ok(()) };
    for hook in hooks {
        let answer = unwind::catch(|| (hook.0.0)(peer))
            .unwrap_or_else(|_| Err(io::Error::other("the `on_accept` hook panicked")));
        let guard = answer.map_err(|error| client.blame(error))?;
        client.pass.get_or_insert_default().guards.push(guard);
    }
    Ok(())
}

impl Hook {
    pub(super) fn new<G: Send + Sync + 'static>(
        hook: impl Fn(SocketAddr) -> io::Result<G> + Send + Sync + 'static,
    ) -> Self {
        Self(AssertUnwindSafe(Arc::new(move |peer| Ok(Box::new(hook(peer)?)))))
    }
}

impl Clone for Hook {
    fn clone(&self) -> Self {
        Self(AssertUnwindSafe(self.0.0.clone()))
    }
}

impl fmt::Debug for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Hook")
    }
}

/// A guard is the user's, and its panic must not take a connection's thread or the accept loop with it.
impl Drop for Pass {
    fn drop(&mut self) {
        mem::take(&mut self.guards).into_iter().for_each(|guard| unwind::contain(|| drop(guard)));
    }
}
