//! A WebSocket echo, on hyper's upgrade and async-tungstenite.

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

/// The server ends it if nothing moves for two hours.
async fn echo(upgrade: OnUpgrade) -> Result<(), BoxError> {
    let mut socket =
        WebSocketStream::from_raw_socket(Io::new(upgrade.await?), Role::Server, Some(config()))
            .await;
    while let Some(message) = socket.next().await.transpose()? {
        if message.is_text() || message.is_binary() {
            socket.send(message).await?;
        }
    }
    Ok(())
}
