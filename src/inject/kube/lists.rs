//! The proxy's own lists, made over a caller's connection and with exactly that caller's credentials.

use bytes::Bytes;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_LENGTH};
use http::{HeaderValue, Request, Response, StatusCode, Uri};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::describe::collection_path;
use super::encoding::{Document, header};
use super::{RequestHead, selector};
use crate::inject::exchange::{Abort, Body, Reply, Upstream};
use crate::rules::model::Verb;

/// How much of a list is read to check or search it.
const MAX_LIST_BYTES: usize = 16 << 20;
/// Servers before 1.19 take a revision as exact only together with a limit.
const NO_REAL_LIMIT: &str = "1000000000";
const WATCH_PAGE: &str = "100";
const ONLY_METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

#[derive(Debug)]
pub enum ListError {
    Compacted,
    /// This caller cannot get such a list from this server.
    Closed(String),
}

impl From<ListError> for String {
    fn from(miss: ListError) -> Self {
        match miss {
            ListError::Compacted => "that history is compacted".into(),
            ListError::Closed(why) => format!("the history could not be read: {why}"),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JsonList<'a> {
    pub kind: String,
    pub api_version: String,
    #[serde(borrow, default, alias = "rows")]
    pub items: Option<Vec<&'a RawValue>>,
}

/// What a collection held at some revision.
pub struct Summary {
    pub count: usize,
    pub newest: Option<i64>,
}

pub struct Lists<'a, U> {
    pub head: &'a RequestHead,
    pub upstream: &'a U,
}

impl<U: Upstream> Lists<'_, U> {
    /// The caller's read once more.
    pub async fn repeat(&self) -> Reply {
        self.upstream.send(self.request(self.head.uri.clone())).await
    }

    /// The caller's streaming list, as a plain watch that starts after this revision.
    pub async fn watch_from(&self, revision: i64) -> Reply {
        let replaced = ["sendInitialEvents", "resourceVersionMatch", "resourceVersion"];
        let kept = self.head.call.query.iter().filter(|(name, _)| !replaced.contains(&&**name));
        let mut query = form_urlencoded::Serializer::new(String::new());
        let query = query.extend_pairs(kept).append_pair("resourceVersion", &revision.to_string()).finish();
        let uri = self.uri_with(&format!("{}?{query}", self.head.uri.path())).ok_or(Abort::Disconnected)?;
        self.upstream.send(self.request(uri)).await
    }

    /// `None` if it is too long.
    fn uri_with(&self, path_and_query: &str) -> Option<Uri> {
        let mut uri = self.head.uri.clone().into_parts();
        uri.path_and_query = Some(path_and_query.parse().ok()?);
        Uri::from_parts(uri).ok()
    }

    fn request(&self, uri: Uri) -> Request<Body> {
        let mut request = Request::new(Body::default());
        (*request.uri_mut(), *request.version_mut()) = (uri, self.head.version);
        *request.headers_mut() = (*self.head.headers).clone();
        request.headers_mut().remove(CONTENT_LENGTH);
        request
    }

    /// Lists what the call is about. Gives the response, and as much of its body as was read.
    async fn list(&self, accept: &str, settings: &[(&str, &str)]) -> Result<(Response<Body>, Bytes), ListError> {
        let closed = |why: &str| ListError::Closed(why.into());
        let call = &self.head.call;
        let mut query = form_urlencoded::Serializer::new(String::new());
        for name in ["labelSelector", "shardSelector", "includeObject"] {
            query.extend_pairs(call.parameter(name).map(|value| (name, value)));
        }
        let by_name = call.object.name.as_ref().map(|name| selector::for_name(name));
        let by_fields = call.parameter("fieldSelector").filter(|_| call.verb != Some(Verb::Get));
        query.extend_pairs(by_fields.or(by_name.as_deref()).map(|selector| ("fieldSelector", selector)));
        let path = format!("{}?{}", collection_path(call), query.extend_pairs(settings).finish());
        let mut request = self.request(self.uri_with(&path).ok_or_else(|| closed("its URL is too long"))?);
        request.headers_mut().remove(ACCEPT_ENCODING);
        if let Ok(accept) = HeaderValue::try_from(accept) {
            request.headers_mut().insert(ACCEPT, accept);
        }
        let mut response = self.upstream.send(request).await.map_err(|_| closed("the server gave no answer"))?;
        let start = response.body_mut().peek(MAX_LIST_BYTES).await.clone();
        match response.status() {
            StatusCode::OK => Ok((response, start)),
            StatusCode::GONE => Err(ListError::Compacted),
            other => Err(closed(&format!("this caller's list got {other}"))),
        }
    }

    async fn exact(
        &self,
        revision: i64,
        accept: &str,
        settings: &[(&str, &str)],
    ) -> Result<(Response<Body>, Bytes), ListError> {
        let snapshot = [("resourceVersion", &*revision.to_string()), ("resourceVersionMatch", "Exact")];
        let (response, start) = self.list(accept, &[&snapshot, settings].concat()).await?;
        match Document::of(&start).list_revision() {
            Some(found) if found == revision => Ok((response, start)),
            // A list of custom resources has its revision at the end.
            None if start.len() >= MAX_LIST_BYTES => Ok((response, start)),
            _ => Err(ListError::Closed("the server gave no snapshot in JSON or protobuf".into())),
        }
    }

    pub async fn current_revision(&self) -> Result<i64, ListError> {
        let (_, body) = self.list(ONLY_METADATA, &[("limit", "1")]).await?;
        Document::of(&body).list_revision().ok_or(ListError::Closed("its lists have no numeric revision".into()))
    }

    /// The caller's list, as it would have been answered then.
    pub async fn page_at(&self, revision: i64) -> Result<Response<Body>, ListError> {
        // The watch cache, which answers for revision 0, knows no pages.
        let is_cached = self.head.call.parameter("resourceVersion") == Some("0");
        let limit =
            self.head.call.parameter("limit").filter(|limit| *limit != "0" && !is_cached).unwrap_or(NO_REAL_LIMIT);
        let pretty = self.head.call.parameter("pretty").map(|pretty| ("pretty", pretty));
        let settings: Vec<_> = [("limit", limit)].into_iter().chain(pretty).collect();
        Ok(self.exact(revision, header(&self.head.headers, ACCEPT), &settings).await?.0)
    }

    /// A list of the one object that the caller asks for, in the form that it asks for.
    pub async fn around_object_at(&self, revision: i64) -> Result<Bytes, ListError> {
        Ok(self.exact(revision, &self.accept_for_items(), &[("limit", NO_REAL_LIMIT), ("pretty", "false")]).await?.1)
    }

    /// A page of what the caller's watch began with then. The token is that of the page before.
    pub async fn page_for_watch(&self, revision: i64, token: Option<&str>) -> Result<Bytes, ListError> {
        let accept = self.accept_for_items();
        let settings = [("limit", WATCH_PAGE), ("pretty", "false")];
        let (_, page) = match token {
            None => self.exact(revision, &accept, &settings).await?,
            Some(token) => self.list(&accept, &[&settings[..], &[("continue", token)]].concat()).await?,
        };
        if page.len() < MAX_LIST_BYTES { Ok(page) } else { Err(ListError::Closed("a page of it is too large".into())) }
    }

    /// Asks for a list of objects in the form that the caller wants each in.
    fn accept_for_items(&self) -> String {
        header(&self.head.headers, ACCEPT).replace("as=PartialObjectMetadata", "as=PartialObjectMetadataList")
    }

    pub async fn summary_at(&self, revision: i64) -> Result<Summary, ListError> {
        let (_, body) = self.exact(revision, ONLY_METADATA, &[("limit", NO_REAL_LIMIT), ("pretty", "false")]).await?;
        let list: JsonList =
            serde_json::from_slice(&body).map_err(|_| ListError::Closed("the list is too large to search".into()))?;
        let items = list.items.unwrap_or_default();
        let newest = items.iter().filter_map(|item| Document::Json(item.get().as_bytes()).revision()).max();
        Ok(Summary { count: items.len(), newest })
    }
}
