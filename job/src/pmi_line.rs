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

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    pub fn seeded() -> ProptestConfig {
        ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() }
    }

    /// Everything that `bytes` parse into when they arrive `step` at a time, up to the first error.
    fn parse_all(bytes: &[u8], step: usize) -> Vec<Result<Line, Malformed>> {
        let (mut lines, mut parsed) = (Lines::default(), Vec::new());
        for piece in bytes.chunks(step) {
            lines.extend(piece);
            while let Some(line) = lines.take().transpose() {
                parsed.push(line);
                if parsed.last().is_some_and(Result::is_err) {
                    return parsed;
                }
            }
        }
        parsed
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fields_are_found_whatever_their_order_and_spacing(
            fields in prop::collection::hash_map("[d-z_]{1,4}", "[!-~]{0,20}", 0..6),
            gap in "[ \t]{1,3}",
            end in "\r?\n",
            step in 1..40usize,
        ) {
            let mut words: Vec<_> = fields.iter().map(|(name, value)| format!("{name}={value}")).collect();
            words.insert(step % (words.len() + 1), "cmd=put".into());
            let parsed = parse_all((words.join(&gap) + &end).repeat(2).as_bytes(), step);
            prop_assert_eq!(parsed.len(), 2);
            for line in parsed {
                let line = line.unwrap();
                prop_assert_eq!((line.command(), line.field("absent")), ("put", None));
                for (name, value) in &fields {
                    prop_assert_eq!(line.field(name), Some(value.as_str()));
                }
            }
        }

        #[test]
        fn any_bytes_parse_the_same_however_they_are_cut(
            words in prop::collection::vec(prop_oneof![
                Just(b"cmd=a ".to_vec()),
                Just(b"\n".to_vec()),
                Just(vec![b'='; 3000]),
                prop::collection::vec(any::<u8>(), 0..8),
            ], 0..20),
            step in 50..5000usize,
        ) {
            prop_assert_eq!(parse_all(&words.concat(), step), parse_all(&words.concat(), usize::MAX));
        }

        #[test]
        fn a_refusal_keeps_its_reason(reason in "[a-z0-9,() ]{1,60}") {
            let line = Line::parse(refusal("barrier_out", &reason).as_bytes()).unwrap();
            prop_assert_eq!(line.refusal(), Some(reason));
        }
    }

    #[test]
    fn a_line_with_no_end_is_refused_rather_than_stored() {
        assert_eq!(parse_all(&[b'x'; MAX_LINE_BYTES], 100), []);
        assert_eq!(parse_all(&[b'x'; MAX_LINE_BYTES + 1], 100), [Err(Malformed::TooLong)]);
    }
}
