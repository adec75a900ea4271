//! Keeps the manual true to the code: its flags, variables, messages and links.

use std::fs;
use std::path::{Path, PathBuf};

fn files_under(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(path) } else { vec![path] }).collect()
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.as_ref().display()))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter))
}

fn is_setting(word: &&str) -> bool {
    word.starts_with('-') && word.ends_with(char::is_alphabetic) || word.starts_with("SELVEDGE_") && word.len() > 9
}

/// `ci/api` keeps the record equal to what the command and the code take.
#[test]
fn the_configuration_page_names_every_flag_and_variable_and_no_others() {
    let (record, page) = (read("api/command.txt"), read("docs/configuration.md"));
    let section = |title: &str| page.split("\n## ").find(|section| section.starts_with(title)).unwrap_or_default();
    for line in record.lines() {
        let place = match line.strip_prefix("selvedge ").and_then(|rest| rest.split(' ').next()) {
            Some(command) => match section(&format!("`selvedge {command}`")) {
                own if own.contains("Besides the job options") => format!("{own}{}", section("Job options")),
                own => own.to_owned(),
            },
            None => page.clone(),
        };
        assert!(!place.is_empty(), "there is no section for `{line}`");
        for setting in words(line).filter(is_setting) {
            assert!(words(&place).any(|word| word == setting), "`{line}` is missing");
        }
    }
    let of_other_programs = ["--help", "--cpus-per-task", "--of"];
    for setting in words(&page).filter(is_setting).filter(|word| !of_other_programs.contains(word)) {
        assert!(words(&record).any(|word| word == setting), "there is no {setting}");
    }
}

#[test]
fn every_message_on_the_troubleshooting_page_is_in_the_code() {
    let files = ["src", "coll/src", "fabric/src", "fabric/sys/src", "job/src", "topo/src"].map(files_under).concat();
    let code: String = files.iter().map(read).collect();
    let code: String = code.split("\\\n").map(str::trim_start).collect();
    let page = read("docs/troubleshooting.md");
    let ours = &page[page.find("## Joining").unwrap()..];
    let messages: Vec<_> = ours.lines().filter_map(|row| Some(row.strip_prefix("| `")?.split_once("` |")?.0)).collect();
    assert!(!messages.is_empty());
    for message in messages {
        assert!(message.split('…').all(|piece| code.contains(piece)), "nothing says `{message}`");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor =
        |heading: &str| words(&heading.to_lowercase()).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    let mut broken = Vec::new();
    for page in files_under("docs").into_iter().chain(["README.md".into(), "CONTRIBUTING.md".into()]) {
        let text = if page.extension().is_some_and(|kind| kind == "md") { read(&page) } else { continue };
        for link in text.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|to| !to.contains("://"))
        {
            let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || read(&target).lines().any(|line| line.starts_with('#') && anchor(line) == fragment);
            if !target.exists() || !fragment.is_empty() && !has_heading() {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
