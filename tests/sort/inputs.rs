//! Files to sort, and what the system's `sort` makes of them.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

pub fn system_sort(input: &Path) -> Vec<u8> {
    let sorted = Command::new("sort").env("LC_ALL", "C").arg(input).output().unwrap();
    assert!(sorted.status.success(), "{}", String::from_utf8_lossy(&sorted.stderr));
    sorted.stdout
}

/// Debian's two largest word lists, shuffled together, if they are installed.
pub fn words() -> Option<Vec<u8>> {
    let read = |list| fs::read(format!("/usr/share/dict/{list}-english-insane"));
    let Ok(lists) = ["american", "british"].into_iter().map(read).collect::<Result<Vec<_>, _>>() else {
        let lack = "the word lists of wamerican-insane and wbritish-insane are not installed";
        assert_ne!(env::var("SELVEDGE_REQUIRE_ALL").as_deref(), Ok("1"), "{lack}");
        println!("skipped: {lack}");
        return None;
    };
    let mut words: Vec<&[u8]> = lists.iter().flat_map(|list| list.split_inclusive(|&byte| byte == b'\n')).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut words);
    Some(words.concat()).inspect(|text| assert!(text.len() >= 10_000_000))
}

pub fn numbers(values: impl Iterator<Item = u32>) -> Vec<u8> {
    values.flat_map(|value| format!("{value:07}\n").into_bytes()).collect()
}

/// Each input's name, its bytes, and whether it has enough lines for the ranks to get even shares.
pub fn all() -> Vec<(&'static str, Vec<u8>, bool)> {
    let mut random = fastrand::Rng::with_seed(2);
    // Bytes below the newline tell whether a line is compared with its newline, and NULs whether with padding.
    let odd_bytes = (0..400_000).map(|_| random.choice(*b"\n\n\r\0\0\ta\x80\xff").unwrap()).collect();
    let long_line = |letter: u8, len| [vec![b'x'; len], vec![letter, b'\n']].concat();
    let long_lines = (0..1000).flat_map(|_| long_line(random.u8(b'a'..b'd'), 2000)).collect();
    let mixed_lengths = [numbers(0..100_000), long_line(b'a', 1000).repeat(1600)].concat();
    let one_huge_line = [b"z\ny\n".to_vec(), long_line(b'a', 3 << 20), b"a\n".to_vec()].concat();
    let mut all = vec![
        ("empty", Vec::new(), false),
        ("one-byte", b"x".to_vec(), false),
        ("crlf", b"b\r\na\r\n\r\na\n\nb".to_vec(), false),
        ("one-huge-line", one_huge_line, false),
        ("all-equal", b"the same\n".repeat(100_000), true),
        ("all-blank", vec![b'\n'; 100_000], true),
        ("no-final-newline", [numbers((0..50_000).rev()), b"0".to_vec()].concat(), true),
        ("sorted", numbers(0..100_000), true),
        ("odd-bytes", odd_bytes, true),
        ("long-lines", long_lines, false),
        ("mixed-lengths", mixed_lengths, true),
    ];
    all.extend(words().map(|words| ("words", words, true)));
    all
}
