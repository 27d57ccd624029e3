//! A WebSocket echo, on hyper's upgrade and async-tungstenite.

use std::time::Duration;

use async_tungstenite::WebSocketStream;
use async_tungstenite::tungstenite::handshake::server::create_response_with_body;
use async_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use axum::BoxError;
use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::Response;
use futures_lite::StreamExt;
use hyper::upgrade::OnUpgrade;
use overspill::http::rt::Io;
use overspill::time::timeout;

/// For a message to come, or its echo to be taken.
const PATIENCE: Duration = Duration::from_secs(2 * 60 * 60);
const LONGEST_MESSAGE: usize = 16 << 20;

/// The default read buffer would take 128 KiB for each connection.
pub fn config() -> WebSocketConfig {
    let limits = WebSocketConfig::default().max_message_size(Some(LONGEST_MESSAGE));
    limits.read_buffer_size(2048).write_buffer_size(0).max_write_buffer_size(2 * LONGEST_MESSAGE)
}

pub async fn upgrade(request: Request) -> Result<Response, (StatusCode, String)> {
    let response = create_response_with_body(&request, Body::empty);
    let response = response.map_err(|error| (StatusCode::BAD_REQUEST, format!("{error}\n")))?;
    overspill::spawn(echo(hyper::upgrade::on(request)));
    Ok(response)
}

async fn echo(upgrade: OnUpgrade) -> Result<(), BoxError> {
    let mut socket =
        WebSocketStream::from_raw_socket(Io::new(upgrade.await?), Role::Server, Some(config()))
            .await;
    while let Some(message) = timeout(PATIENCE, socket.next()).await?.transpose()? {
        if message.is_text() || message.is_binary() {
            timeout(PATIENCE, socket.send(message)).await??;
        }
    }
    Ok(())
}
