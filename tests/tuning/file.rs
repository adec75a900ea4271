//! What the parser makes of good, untidy, wrong and random files.

use selvedge::tuning::{Entry, Shape, Tuning};
use selvedge_coll::select::{Collective, Extent, Rules};

use crate::{STORED, STORED_PATH};

fn parse(text: &str) -> Result<Tuning, String> {
    Tuning::parse(text.as_bytes())
}

fn entry([ranks, nodes, ranks_per_node]: [usize; 3], listed: &[(Collective, Option<usize>, &str)]) -> Entry {
    let mut rules = Rules::default();
    listed.iter().for_each(|&(collective, from, algorithm)| rules.add(collective, from, algorithm).unwrap());
    let shape = Shape {
        extent: Extent { ranks, nodes, ranks_per_node },
        domains: None,
        ranks_per_cpu: 1,
        shm: true,
        provider: None,
    };
    Entry { shape, shm_eager_limit: None, network_eager_limit: None, rules }
}

#[test]
fn the_stored_file_of_version_1_opens_whole() {
    use Collective::{Allreduce, Alltoall, Alltoallv, Barrier, ReduceScatter};
    let first =
        entry([4, 1, 4], &[(Alltoall, Some(64), "bruck:2"), (Alltoall, Some(1024), "auto"), (Allreduce, None, "ring")]);
    let second = Entry { shm_eager_limit: Some(32768), ..entry([2, 1, 2], &[(ReduceScatter, Some(0), "binomial")]) };
    let mut third = entry(
        [7, 2, 5],
        &[
            (Barrier, None, "dissemination:4"),
            (Alltoallv, None, "windowed:8"),
            (Alltoallv, Some(0), "hierarchical"),
            (Alltoallv, Some(1 << 20), "linear"),
        ],
    );
    third.shape = Shape { ranks_per_cpu: 3, shm: false, provider: Some("verbs;ofi_rxm".into()), ..third.shape };
    (third.shm_eager_limit, third.network_eager_limit) = (Some(100), Some(4096));
    assert_eq!(Tuning::read(STORED_PATH.as_ref()), Ok(Tuning { entries: vec![first, second, third] }));
}

/// That release's `selvedge tune` added a job of 3 ranks to the stored file.
#[test]
fn a_file_that_the_first_release_wrote_opens_whole() {
    let mut expected = parse(STORED).unwrap();
    expected.entries.push(entry([3, 1, 3], &[]));
    expected.entries[3].shape.ranks_per_cpu = 2;
    assert_eq!(parse(include_str!("written-by-0.1.0.toml")), Ok(expected));
}

#[test]
fn an_untidy_file_means_the_same() {
    let clean = parse(STORED).unwrap();
    for untidy in [
        STORED.replace('\n', "\r\n"),
        format!("\u{feff}{STORED}"),
        STORED.to_uppercase(),
        STORED.replace("KiB", "k").replace("1MiB", "\" 1024 KB\""),
        STORED.replace("reduce_scatter", "Reduce-Scatter").replace("\"bruck:2\"", "' Bruck : 2 '"),
        clean.to_string(),
    ] {
        assert_eq!(parse(&untidy).as_ref(), Ok(&clean), "{untidy}");
    }
}

#[test]
fn each_mistake_is_named_with_its_line() {
    for (right, wrong, line, words) in [
        ("format_version = 1", "format_version = 2\nnew_key = 1", 2, "format_version is 2, not 1"),
        ("format_version = 1", "", 1, "format_version"),
        ("format_version = 1", "format_version = 1\nversion = 1", 3, "unknown field `version`"),
        ("ranks = 4", "ranks 4", 5, "`=`"),
        ("ranks = 4", "rank = 4", 5, "unknown field `rank`"),
        ("ranks = 4", "ranks = 0", 5, "nonzero"),
        ("ranks = 4", "ranks = 4\nranks = 4", 6, "duplicate"),
        ("ranks = 2", "", 11, "missing field `ranks`"),
        ("ranks = 2", "ranks = 4", 11, "second entry for 4 ranks on one node"),
        ("ranks = 2", "ranks = 2\nprovider = 'tcp'", 13, "uses no provider"),
        ("allreduce =", "allreduse =", 9, "`allreduse` is not a collective"),
        ("\"ring\"", "\"bruck\"", 9, "allreduce has no algorithm `bruck`"),
        ("\"ring\"", "\"ring:2\"", 9, "takes no number"),
        ("{ any = \"ring\" }", "\"ring\"", 9, "{ any = "),
        ("bruck:2", "bruck:1", 8, "radix"),
        ("64 =", "1k = 'direct', 64 =", 8, "two rules for that size"),
        ("0 = \"binomial\"", "big = \"binomial\"", 16, "a size such as"),
        ("0 = \"binomial\"", "-1 = \"binomial\"", 16, "a size such as"),
        ("\"32KiB\"", "\"32 pages\"", 13, "a size such as"),
        ("\"32KiB\"", "-5", 13, "a size such as"),
        ("ranks_per_node = 5", "ranks_per_node = 3", 18, "no job has"),
        ("provider = \"verbs;ofi_rxm\"", "", 18, "name its provider"),
        ("barrier = { any", "barrier = { 8", 29, "no size that all ranks know"),
        ("windowed:8", "bruck", 30, "only with a bound"),
    ] {
        for newline in ["\n", "\r\n"] {
            let problem = parse(&STORED.replacen(right, wrong, 1).replace('\n', newline)).unwrap_err();
            assert!(problem.starts_with(&format!("line {line}: ")) && problem.contains(words), "{wrong}: {problem}");
        }
    }
    assert!(Tuning::parse(b"\n\n# caf\xe9").unwrap_err().starts_with("line 3: this is not UTF-8"));
    assert!(Tuning::read("/dev/zero".as_ref()).unwrap_err().contains("over 1 MiB"));
}

/// `SELVEDGE_TEST_FILES` asks for more.
#[test]
fn a_damaged_file_is_refused_at_one_of_its_lines_or_can_be_written_back() {
    const PIECES: &[&str] = &[
        "\n",
        "\r",
        "\"",
        "'",
        "=",
        ",",
        ".",
        "#",
        "{",
        "}",
        "[",
        "]",
        "[[job]]\n",
        "\\u0041",
        "\\n",
        "\0",
        "é",
        "\u{feff}",
        "-",
        "0",
        "1",
        "k",
        "EiB",
        "e9",
        ":",
        "any",
        "4294967295",
        "18446744073709551616",
        "nan",
        "1979-05-27",
        "true",
    ];
    let seeds = std::env::var("SELVEDGE_TEST_FILES").map_or(10_000, |seeds| seeds.parse().unwrap());
    let mut accepted = 0;
    for seed in 0..seeds {
        let (mut rng, mut bytes) = (fastrand::Rng::with_seed(seed), STORED.as_bytes().to_vec());
        for _ in 0..rng.usize(1..4) {
            let [at, from] = [(); 2].map(|()| rng.usize(..=bytes.len()));
            let piece = match rng.u8(..8) {
                0 => vec![rng.u8(..)],
                1 => Vec::new(),
                2 => bytes[from..].iter().take(rng.usize(..80)).copied().collect(),
                3 => "[".repeat(rng.usize(..5000)).into(),
                _ => PIECES[rng.usize(..PIECES.len())].into(),
            };
            bytes.splice(at..bytes.len().min(at + rng.usize(..4)), piece);
        }
        match std::panic::catch_unwind(|| Tuning::parse(&bytes)).unwrap_or_else(|_| panic!("seed {seed}")) {
            Ok(tuning) => {
                assert_eq!(parse(&tuning.to_string()), Ok(tuning), "seed {seed}");
                accepted += 1;
            }
            Err(problem) => {
                let line = problem.strip_prefix("line ").and_then(|rest| rest.split_once(':')?.0.parse().ok());
                let lines = bytes.split(|&byte| byte == b'\n').count();
                assert!(line.is_some_and(|line: usize| (1..=lines).contains(&line)), "seed {seed}: {problem}");
            }
        }
    }
    assert!((seeds / 50..seeds / 2).contains(&accepted), "{accepted} of {seeds} were accepted");
}
