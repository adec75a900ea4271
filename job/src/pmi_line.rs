//! PMI-1's wire format, which client and server share: lines of `name=value` words, one of them `cmd`.

/// The longest line accepted. Real ones hold at most a name, a key and a value of 1,024 bytes.
const MAX_LINE_BYTES: usize = 8192;

/// Bytes that are not PMI-1.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Malformed {
    #[error("a line of more than {MAX_LINE_BYTES} bytes is not PMI-1")]
    TooLong,
    #[error("{0:?} is not PMI-1")]
    NoCommand(String),
}

/// One request or answer.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Line(String);

impl Line {
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let line = Self(String::from_utf8_lossy(bytes).into_owned());
        if line.command().is_empty() { Err(Malformed::NoCommand(line.0.chars().take(80).collect())) } else { Ok(line) }
    }

    pub fn command(&self) -> &str {
        self.field("cmd").unwrap_or_default()
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.0.split_ascii_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    /// The reason, if this answer reports a failure. Servers write its spaces as underscores.
    pub fn refusal(&self) -> Option<String> {
        let code = self.field("rc").filter(|code| *code != "0")?;
        Some(self.field("msg").map_or_else(|| format!("error {code}"), |reason| reason.replace('_', " ")))
    }
}

/// The answer `command`, reporting a failure.
pub(crate) fn refusal(command: &str, reason: &str) -> String {
    format!("cmd={command} rc=-1 msg={}", reason.replace(char::is_whitespace, "_"))
}

/// Cuts a stream into lines, however its bytes arrive.
#[derive(Default)]
pub(crate) struct Lines {
    pending: Vec<u8>,
}

impl Lines {
    pub fn extend(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
    }

    /// The next line, if all of it has arrived.
    pub fn take(&mut self) -> Result<Option<Line>, Malformed> {
        match self.pending.iter().take(MAX_LINE_BYTES + 1).position(|&byte| byte == b'\n') {
            Some(end) => {
                let line = Line::parse(&self.pending[..end]);
                self.pending.drain(..=end);
                line.map(Some)
            }
            None if self.pending.len() > MAX_LINE_BYTES => Err(Malformed::TooLong),
            None => Ok(None),
        }
    }
}
