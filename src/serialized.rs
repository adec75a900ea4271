//! Sends any `serde` value, as CBOR, which also carries the types that describe themselves, such as untagged enums.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Cause;
use crate::{Comm, ErrorKind, Result, Source, Status, Tag};

/// These need the feature `serde`. Values travel as CBOR, in which, as in JSON, `Some(None)` and `Some(())` arrive as `None`.
///
/// A value that does not serialise is an [`InvalidArgument`](ErrorKind::InvalidArgument), and one that does not
/// deserialise is [`Truncated`](ErrorKind::Truncated), with its sender as the culprit. The job goes on: in a collective,
/// the receivers of a value that did not serialise get the second error.
impl Comm {
    /// Sends `value`, as [`send`](Self::send) does.
    ///
    /// ```
    /// # let job = selvedge::init()?;
    /// # let world = job.world();
    /// world.send_value(&("rank", 7), world.rank(), 0)?;
    /// let (value, _) = world.recv_value::<(String, u32)>(world.rank(), 0)?;
    /// assert_eq!(value, ("rank".to_owned(), 7));
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    pub fn send_value<V: Serialize + ?Sized>(&self, value: &V, to: usize, tag: u32) -> Result<()> {
        self.send(&self.encode("send_value", value)?, to, tag)
    }

    /// Receives what [`send_value`](Self::send_value) sent.
    pub fn recv_value<V: DeserializeOwned>(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> Result<(V, Status)> {
        let (bytes, status) = self.recv_vec(from, tag)?;
        Ok((self.decode("recv_value", &bytes, status.source)?, status))
    }

    /// Replaces every other rank's `value` with that of `root`.
    pub fn broadcast_value<V: Serialize + DeserializeOwned>(&self, value: &mut V, root: usize) -> Result<()> {
        const CALL: &str = "broadcast_value";
        let mut own = if self.rank() == root { self.encode(CALL, value) } else { Ok(Vec::new()) };
        self.broadcast_vec(own.as_mut().unwrap_or(&mut Vec::new()), root)?;
        let bytes = own?;
        if self.rank() != root {
            *value = self.decode(CALL, &bytes, root)?;
        }
        Ok(())
    }

    /// Every rank's `value`, in rank order, on `root`, and an empty vector elsewhere.
    pub fn gather_value<V: Serialize + DeserializeOwned>(&self, value: &V, root: usize) -> Result<Vec<V>> {
        self.collect_values("gather_value", value, Some(root))
    }

    /// Every rank's `value`, in rank order.
    pub fn allgather_value<V: Serialize + DeserializeOwned>(&self, value: &V) -> Result<Vec<V>> {
        self.collect_values("allgather_value", value, None)
    }

    fn collect_values<V: Serialize + DeserializeOwned>(
        &self,
        call: &'static str,
        value: &V,
        root: Option<usize>,
    ) -> Result<Vec<V>> {
        let own = self.encode(call, value);
        let (all, counts) = self.gather_counted(own.as_deref().unwrap_or_default(), root)?;
        let mut rest = own.map(|_| &all[..])?;
        let decode = |(source, len)| self.decode(call, rest.split_off(..len).unwrap_or_default(), source);
        counts.into_iter().enumerate().map(decode).collect()
    }

    fn encode(&self, call: &'static str, value: &(impl Serialize + ?Sized)) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let refuse = |error| self.error(call, Cause::invalid(format_args!("the value does not serialise: {error}")));
        ciborium::into_writer(value, &mut bytes).map_err(refuse).map(|()| bytes)
    }

    fn decode<V: DeserializeOwned>(&self, call: &'static str, bytes: &[u8], source: usize) -> Result<V> {
        ciborium::de::from_reader_with_buffer(bytes, &mut vec![0; bytes.len()]).map_err(|error| {
            let (source, wanted) = (self.core().members()[source], std::any::type_name::<V>());
            let why = format_args!("what rank {source} sent is no {wanted} ({error}); send and receive the same type");
            self.error(call, Cause::new(ErrorKind::Truncated, why).blaming(source))
        })
    }
}
