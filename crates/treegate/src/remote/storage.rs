//! A cluster's store of blobs. Small blobs travel in batches, and large ones as byte streams.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use api::content_addressable_storage_client::ContentAddressableStorageClient;
use bazel_remote_apis::google::bytestream::byte_stream_client::ByteStreamClient;
use bazel_remote_apis::google::bytestream::{QueryWriteStatusRequest, ReadRequest, WriteRequest};
use bazel_remote_apis::google::rpc;
use futures_util::{StreamExt, TryStreamExt, stream};
use tonic::{Code, Status};

use super::connection::Connection;
use super::retry::{ANSWER, in_time, silence};
use super::{Digest, api};
use crate::error::{Context, Result};
use crate::fs;

/// What a blob adds to a message beside its bytes, with room to spare.
const OVERHEAD: u64 = 128;
const CHUNK: u64 = 256 << 10;
const CALLS_AT_ONCE: usize = 4;

/// Something to send.
pub(super) struct Blob {
    pub digest: Digest,
    pub content: Content,
}

#[derive(Clone)]
pub(super) enum Content {
    Bytes(Vec<u8>),
    File(PathBuf),
}

impl Blob {
    pub fn of(bytes: Vec<u8>) -> Self {
        Self { digest: Digest::of(&bytes), content: Content::Bytes(bytes) }
    }

    fn bytes(&self) -> Result<Vec<u8>> {
        match &self.content {
            Content::Bytes(bytes) => Ok(bytes.clone()),
            Content::File(path) => std::fs::read(path).at("read", path),
        }
    }
}

impl Connection<'_> {
    /// Asking also makes the cluster keep those that it has for longer.
    pub fn find_missing(&self, digests: &[Digest]) -> Result<HashSet<Digest>> {
        let ask = async |some: &[Digest]| {
            let request = api::FindMissingBlobsRequest {
                instance_name: self.instance(),
                blob_digests: some.iter().map(Digest::message).collect(),
                ..Default::default()
            };
            let mut client = ContentAddressableStorageClient::new(self.service());
            let size = some.len() as u64 * OVERHEAD;
            let attempt = async || in_time(size, client.find_missing_blobs(request.clone())).await;
            let missing =
                self.call("look for files", attempt).await?.into_inner().missing_blob_digests;
            Ok::<Vec<_>, _>(missing.iter().filter_map(Digest::parse).collect())
        };
        let chunks = digests.chunks((self.abilities.batch_bytes / OVERHEAD).max(1) as usize);
        let answers = stream::iter(chunks).map(ask).buffered(CALLS_AT_ONCE);
        self.wait(answers.try_concat()).map(HashSet::from_iter)
    }

    /// Sends the blobs, roughly in their order. `progress` hears how many bytes each call has sent.
    pub fn store(&self, blobs: &[Blob], progress: &dyn Fn(u64)) -> Result<()> {
        let send = async |batch: &[Blob]| {
            match batch {
                [large] if self.is_large(&large.digest) => self.write_stream(large).await?,
                small => self.write_batch(small).await?,
            }
            progress(batch.iter().map(|it| it.digest.size).sum());
            Ok(())
        };
        let batches = stream::iter(self.batches(blobs, |it| it.digest));
        self.wait(batches.map(send).buffer_unordered(CALLS_AT_ONCE).try_collect())
    }

    /// Writes each blob to a new file, and checks it against its digest.
    pub fn fetch(&self, blobs: &[(Digest, PathBuf)]) -> Result<()> {
        let receive = async |batch: &[(Digest, PathBuf)]| {
            match batch {
                [(large, to)] if self.is_large(large) => self.read_stream(large, to).await?,
                small => self.read_batch(small).await?,
            }
            batch.iter().try_for_each(|(digest, to)| match Digest::of_file(to)? == *digest {
                true => Ok(()),
                false => Err(self.cluster.error("sent a file that is damaged")),
            })
        };
        let batches = stream::iter(self.batches(blobs, |it| it.0));
        self.wait(batches.map(receive).buffer_unordered(CALLS_AT_ONCE).try_collect())
    }

    fn is_large(&self, digest: &Digest) -> bool {
        digest.size.saturating_add(OVERHEAD) > self.abilities.batch_bytes
    }

    /// Stretches of `items` that each fit in one message. A large blob is alone in its stretch.
    fn batches<'i, T>(&self, items: &'i [T], digest: impl Fn(&T) -> Digest) -> Vec<&'i [T]> {
        let mut batches = Vec::new();
        let mut rest = items;
        while !rest.is_empty() {
            let mut room = self.abilities.batch_bytes;
            let fits = |it: &&T| {
                let left = room.checked_sub(digest(it).size.saturating_add(OVERHEAD));
                left.map(|left| room = left).is_some()
            };
            let batch;
            (batch, rest) = rest.split_at(rest.iter().take_while(fits).count().max(1));
            batches.push(batch);
        }
        batches
    }

    async fn write_batch(&self, blobs: &[Blob]) -> Result<()> {
        let part = |blob: &Blob| {
            let digest = Some(blob.digest.message());
            let data = blob.bytes()?;
            Ok(api::batch_update_blobs_request::Request { digest, data, ..Default::default() })
        };
        let request = api::BatchUpdateBlobsRequest {
            instance_name: self.instance(),
            requests: blobs.iter().map(part).collect::<Result<_>>()?,
            ..Default::default()
        };
        let size = blobs.iter().map(|it| it.digest.size).sum();
        let mut client = ContentAddressableStorageClient::new(self.service());
        let attempt = async || {
            let answer = in_time(size, client.batch_update_blobs(request.clone())).await?;
            answer.into_inner().responses.into_iter().try_for_each(|it| succeeded(it.status))
        };
        self.call("store files", attempt).await
    }

    async fn read_batch(&self, blobs: &[(Digest, PathBuf)]) -> Result<()> {
        // A cluster need not store the empty blob.
        let wanted: HashSet<_> = blobs.iter().map(|it| it.0).filter(|it| it.size > 0).collect();
        let request = api::BatchReadBlobsRequest {
            instance_name: self.instance(),
            digests: wanted.iter().map(Digest::message).collect(),
            ..Default::default()
        };
        let size = wanted.iter().map(|it| it.size).sum();
        let mut client = ContentAddressableStorageClient::new(self.service());
        let attempt = async || {
            let mut found = HashMap::new();
            if !wanted.is_empty() {
                let answer = in_time(size, client.batch_read_blobs(request.clone())).await?;
                for part in answer.into_inner().responses {
                    succeeded(part.status)?;
                    found.insert(part.digest.as_ref().and_then(Digest::parse), part.data);
                }
            }
            Ok(found)
        };
        let found = self.call("send the gate's output", attempt).await?;
        blobs.iter().try_for_each(|(digest, to)| {
            let bytes = found.get(&Some(*digest)).map_or(&[][..], Vec::as_slice);
            fs::create_new(to).and_then(|mut file| file.write_all(bytes)).at("write", to)
        })
    }

    /// After a broken stream it goes on from what the cluster has kept.
    async fn write_stream(&self, blob: &Blob) -> Result<()> {
        let size = blob.digest.size;
        let read = Arc::new(reader(&blob.content)?);
        let fresh_name =
            || self.resource(&format!("uploads/{}/blobs/{}", uuid::Uuid::new_v4(), blob.digest));
        let mut client = ByteStreamClient::new(self.service());
        let mut name = None::<String>;
        let attempt = async || {
            let mut start = 0;
            if let Some(resource_name) = name.clone() {
                match in_time(
                    0,
                    client.query_write_status(QueryWriteStatusRequest { resource_name }),
                )
                .await
                {
                    Ok(kept) if kept.get_ref().complete => return Ok(()),
                    Ok(kept) => start = kept.get_ref().committed_size.try_into().unwrap_or(0),
                    Err(_) => {}
                }
            }
            if start == 0 || start >= size {
                (start, name) = (0, Some(fresh_name()));
            }
            let sent = Arc::new(AtomicU64::new(start));
            let name = name.clone().unwrap_or_default();
            let read = read.clone();
            let count = sent.clone();
            // If the file cannot be read, the stream ends early and the cluster refuses it.
            let chunks = (start..size).step_by(CHUNK as usize).map_while(move |offset| {
                let end = size.min(offset + CHUNK);
                count.store(end, Ordering::Relaxed);
                Some(WriteRequest {
                    resource_name: name.clone(),
                    write_offset: offset.cast_signed(),
                    finish_write: end == size,
                    data: read(offset, end)?,
                })
            });
            let answer = tokio::select! {
                answer = client.write(stream::iter(chunks)) => answer?.into_inner(),
                status = stalled(&sent) => return Err(status),
            };
            match answer.committed_size == size.cast_signed() {
                true => Ok(()),
                false => Err(Status::data_loss(format!(
                    "it took only {} of {size} bytes",
                    answer.committed_size
                ))),
            }
        };
        self.call("store a large file", attempt).await
    }

    /// After a broken stream it goes on from what has arrived.
    async fn read_stream(&self, digest: &Digest, to: &Path) -> Result<()> {
        let mut file = fs::create_new(to).at("write", to)?;
        let mut length = 0;
        let mut client = ByteStreamClient::new(self.service());
        let attempt = async || {
            let request = ReadRequest {
                resource_name: self.resource(&format!("blobs/{digest}")),
                read_offset: length,
                read_limit: 0,
            };
            let mut chunks = in_time(0, client.read(request)).await?.into_inner();
            while length.cast_unsigned() < digest.size
                && let Some(chunk) = in_time(CHUNK, chunks.message()).await?
            {
                if let Err(error) = file.write_all(&chunk.data) {
                    return Ok(Err(error));
                }
                length += chunk.data.len() as i64;
            }
            Ok(Ok(()))
        };
        self.call("send the gate's output", attempt).await?.at("write", to)
    }

    fn resource(&self, name: &str) -> String {
        format!("{}/{name}", self.instance()).trim_start_matches('/').to_owned()
    }
}

/// The status of a part of an answer, as that of a call.
pub(super) fn succeeded(status: Option<rpc::Status>) -> Result<(), Status> {
    let Some(status) = status.filter(|it| it.code != 0) else { return Ok(()) };
    let details = prost::Message::encode_to_vec(&status);
    Err(Status::with_details(Code::from_i32(status.code), status.message, details.into()))
}

/// Gives the bytes of `content` from one offset to another.
type Reader = Box<dyn Fn(u64, u64) -> Option<Vec<u8>> + Send + Sync>;

fn reader(content: &Content) -> Result<Reader> {
    Ok(match content.clone() {
        Content::Bytes(bytes) => {
            Box::new(move |start, end| bytes.get(start as usize..end as usize).map(Vec::from))
        }
        Content::File(path) => {
            let file = File::open(&path).at("read", path)?;
            Box::new(move |start, end| {
                let mut bytes = vec![0; (end - start) as usize];
                file.read_exact_at(&mut bytes, start).ok().map(|()| bytes)
            })
        }
    })
}

/// Returns once a stream has not moved for a long time.
async fn stalled(sent: &AtomicU64) -> Status {
    loop {
        let before = sent.load(Ordering::Relaxed);
        tokio::time::sleep(3 * ANSWER).await;
        if sent.load(Ordering::Relaxed) == before {
            return silence(3 * ANSWER);
        }
    }
}
