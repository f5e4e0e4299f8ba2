//! Rewrites the member list, so that a client which syncs its endpoints from it stays on the proxy.

use std::net::SocketAddr;

use http::Response;

use super::grpc;
use crate::inject::exchange::{Body, Scope};
use crate::inject::protobuf::{self, Malformed};

const MEMBERS: u64 = 2;
const CLIENT_URLS: u64 = 4;

/// One of the proxy's listeners.
#[derive(Clone, Copy)]
pub struct ProxyAddress {
    pub secure: bool,
    pub address: SocketAddr,
}

/// What takes the place of a member's URL: the first of these that applies.
pub struct MemberUrls {
    pub given: Vec<(String, String)>,
    /// The listener in front of that URL.
    pub fronted: Vec<(String, ProxyAddress)>,
    pub own: ProxyAddress,
}

impl MemberUrls {
    pub(super) async fn rewrite(&self, scope: &Scope, response: &mut Response<Body>) {
        if grpc::first_bytes(response).await.is_err() {
            return;
        }
        let edited = grpc::peek_message(response.body_mut()).await.and_then(|list| {
            protobuf::edit(&list, &[MEMBERS], &mut |member| self.edit(member, scope))
                .map_err(|_| "is not valid protobuf")
        });
        match edited {
            Ok(list) => response.body_mut().replace_peeked(grpc::frame(&list)),
            Err(problem) => scope.note(None, &format!("the member list {problem}; it is forwarded untouched")),
        }
    }

    fn edit(&self, member: &[u8], scope: &Scope) -> Result<Vec<u8>, Malformed> {
        let urls = protobuf::fields(member).flatten().filter(|field| field.number == CLIENT_URLS);
        let mut urls: Vec<String> =
            urls.map(|url| self.in_place_of(&String::from_utf8_lossy(url.bytes), scope)).collect();
        urls.sort();
        urls.dedup();
        let mut edited = protobuf::without(member, CLIENT_URLS)?;
        urls.iter().for_each(|url| protobuf::put_bytes(&mut edited, CLIENT_URLS, url.as_bytes()));
        Ok(edited)
    }

    fn in_place_of(&self, url: &str, scope: &Scope) -> String {
        if let Some((_, given)) = self.given.iter().find(|(real, _)| real == url) {
            return given.clone();
        }
        let ProxyAddress { secure, mut address } =
            self.fronted.iter().find(|(real, _)| real == url).map_or(self.own, |it| it.1);
        if address.ip().is_unspecified() {
            address.set_ip(scope.local.to_canonical());
        }
        format!("{}://{address}", if secure { "https" } else { "http" })
    }
}
