//! The routes, and the bounds on what a request may bring.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use serde_json::json;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout};
use tracing::Level;

use super::memo::Patience;
use super::memory::NoRoom;
use super::review::Review;
use super::{Gate, log, weight};
use crate::base::text::{printable, shortened};

/// An update brings two objects, and the API server takes 3 MiB for each.
const BODY_LIMIT: usize = 7 << 20;
const BODY_TIME: Duration = Duration::from_secs(10);
const USUAL_DEADLINE: Duration = Duration::from_secs(10);

/// The start of each body takes no share, so that large requests cannot keep a usual one out.
const BODY_START: usize = 48 << 10;

/// For the rest of all the bodies that are being handled.
static BODIES: Semaphore = Semaphore::const_new(48 << 20);

type Reply = Response<Full<Bytes>>;
struct HttpError(StatusCode, String);

impl Gate {
    pub(super) async fn route(self: Arc<Self>, request: Request<Incoming>) -> Reply {
        let path = request.uri().path().to_owned();
        let result = match (request.method(), path.as_str()) {
            (&Method::POST, "/validate") => self.review(request, false).await,
            (&Method::POST, "/mutate") if self.options.mutate => self.review(request, true).await,
            (&Method::POST, "/mutate") => {
                Err(HttpError(StatusCode::FORBIDDEN, "this route is off; start the server with --mutate".into()))
            }
            (&Method::POST, "/events") => self.events(request).await,
            (&Method::GET | &Method::HEAD, "/healthz") => Ok(reply(StatusCode::OK, "text/plain", "ok\n".into())),
            (&Method::GET | &Method::HEAD, "/metrics") => {
                let pushes = self.pushes.as_ref().map_or(0, |pushes| pushes.seen.waiting().len());
                let queued = self.images.verdicts.waiting().len() + pushes;
                Ok(reply(
                    StatusCode::OK,
                    "application/openmetrics-text; version=1.0.0; charset=utf-8",
                    self.metrics.text(queued),
                ))
            }
            (_, "/validate" | "/mutate" | "/events") => {
                Err(HttpError(StatusCode::METHOD_NOT_ALLOWED, "this route takes POST".into()))
            }
            (_, "/healthz" | "/metrics") => {
                Err(HttpError(StatusCode::METHOD_NOT_ALLOWED, "this route takes GET".into()))
            }
            _ => Err(HttpError(
                StatusCode::NOT_FOUND,
                "the routes are /validate, /mutate, /events, /healthz and /metrics".into(),
            )),
        };
        result.unwrap_or_else(|HttpError(status, cause)| {
            let cause = printable(&shortened(&cause, 500));
            self.metrics.refused.inc();
            log::record(
                Level::WARN,
                "refused",
                json!({ "path": shortened(&path, 100), "status": status.as_u16(), "error": cause }),
            );
            reply(status, "text/plain; charset=utf-8", cause + "\n")
        })
    }

    async fn review(self: &Arc<Self>, request: Request<Incoming>, mutates: bool) -> Result<Reply, HttpError> {
        let stated =
            parameter(&request, "timeout").and_then(|time| time.parse::<jiff::SignedDuration>().ok()?.try_into().ok());
        // The API server rounds its remaining time up to whole seconds, and the answer has to travel.
        let stated: Duration = stated.unwrap_or(USUAL_DEADLINE);
        let start = Instant::now();
        let wait = self.options.wait;
        let patience = Patience {
            deadline: start + wait.min(stated.saturating_sub(Duration::from_millis(1250)).max(stated / 4)),
            wait,
        };
        let (body, _room) = body(request).await?;
        let review = Review::parse(&body).map_err(bad_request)?;
        let answer = if mutates { self.mutate(review, patience).await } else { self.answer(review, patience).await };
        self.metrics.review_seconds.observe(start.elapsed().as_secs_f64());
        Ok(reply(StatusCode::OK, "application/json", answer.to_string()))
    }

    async fn events(self: &Arc<Self>, request: Request<Incoming>) -> Result<Reply, HttpError> {
        let off = || {
            HttpError(
                StatusCode::FORBIDDEN,
                "push events need a shared secret; start the server with --events-secret-file".into(),
            )
        };
        let pushes = self.pushes.as_ref().ok_or_else(off)?;
        let named = parameter(&request, "registry");
        if !request.headers().get(AUTHORIZATION).is_some_and(|header| pushes.admits(header.as_bytes())) {
            return Err(HttpError(
                StatusCode::UNAUTHORIZED,
                "the Authorization header does not have the shared secret".into(),
            ));
        }
        let (body, _room) = body(request).await?;
        let share = self.room.take(weight::parsed(&body), Instant::now() + USUAL_DEADLINE).await.map_err(|lack| {
            let status =
                if let NoRoom::Never = lack { StatusCode::PAYLOAD_TOO_LARGE } else { StatusCode::SERVICE_UNAVAILABLE };
            HttpError(status, lack.to_string())
        })?;
        let images = share.work(|| self.pushed_images(&body, named.as_deref())).map_err(bad_request)?;
        let answer = json!({ "accepted": images.len() }).to_string();
        // The sender tries again after a 503, so nothing is lost.
        let queued = images.into_iter().try_for_each(|image| self.queue_push(pushes, image));
        queued.map_err(|full| HttpError(StatusCode::SERVICE_UNAVAILABLE, full.to_string()))?;
        Ok(reply(StatusCode::ACCEPTED, "application/json", answer))
    }
}

fn bad_request(error: anyhow::Error) -> HttpError {
    HttpError(StatusCode::BAD_REQUEST, format!("{error:#}"))
}

fn parameter(request: &Request<Incoming>, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(request.uri().query()?.as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

/// With its share of the room for bodies. That is taken as the bytes come, so a slow sender holds none of it.
async fn body(request: Request<Incoming>) -> Result<(Vec<u8>, Option<SemaphorePermit<'static>>), HttpError> {
    let too_big =
        || HttpError(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over the limit of {} MiB", BODY_LIMIT >> 20));
    let mut body = request.into_body();
    let read = async {
        if body.size_hint().lower() > BODY_LIMIT as u64 {
            // A client that is cut off while it sends never sees the answer.
            let mut rest = Limited::new(body, 8 * BODY_LIMIT);
            while let Some(Ok(_)) = rest.frame().await {}
            return Err(too_big());
        }
        let mut bytes = Vec::new();
        let mut room = None::<SemaphorePermit>;
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| bad_request(anyhow::Error::from(error).context("the body broke off")))?;
            let data = frame.into_data().unwrap_or_default();
            if bytes.len() + data.len() > BODY_LIMIT {
                return Err(too_big());
            }
            let busy =
                |_| HttpError(StatusCode::SERVICE_UNAVAILABLE, "too many large requests are being handled".into());
            let charged = (bytes.len() + data.len()).saturating_sub(BODY_START).min(data.len());
            let share = BODIES.try_acquire_many(charged as u32).map_err(busy)?;
            match &mut room {
                Some(room) => room.merge(share),
                None => room = Some(share),
            }
            bytes.extend_from_slice(&data);
        }
        Ok((bytes, room))
    };
    timeout(BODY_TIME, read)
        .await
        .map_err(|_| HttpError(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time".into()))?
}

fn reply(status: StatusCode, content_type: &'static str, body: String) -> Reply {
    let mut reply = Response::new(Full::from(body));
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}
