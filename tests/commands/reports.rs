//! `report`, and text that must stay text. The slow suite opens the HTML in a browser.

use std::fs;

use super::Desk;
use crate::support::{assert_contains, plan};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples");

#[test]
fn markup_and_bad_bytes_stay_text_in_every_report() {
    let desk = Desk::new();
    let rule = r#"- {name: a, match: {link: kube}, fault: {error: {code: 500, message: "<i>|*x*</script>\e[2J"}}}"#;
    desk.folder.write("<b>|`.yaml", plan(rule));
    let script = r#"printf '```\n<img src=x>]]>&\033[31m\377\000\n'; kubectl get --raw '/api/v1/nodes/%3C%2Fscript%3E%3C!--' || [ $KUBEFAULT_CELL = baseline ]"#;
    let ran = desk.run("matrix --plan <b>|`.yaml --out <u>", script).exited(1);
    let [html, markdown, xml, json] = ["report.html", "report.md", "junit.xml", "report.json"]
        .map(|name| String::from_utf8(fs::read(desk.folder.join(&format!("<u>/{name}"))).unwrap()).unwrap());
    for text in [&html, &markdown, &xml, &json, &ran.stderr, &ran.stdout] {
        assert!(!text.contains(['\x1b', '\0']), "{text}");
    }
    for text in [&html, &xml] {
        assert_contains(text, "&lt;img src=x&gt;]]&gt;&amp;\u{fffd}");
        assert!(!["<img", "<i>", "<u>", "<!--"].iter().any(|markup| text.contains(markup)));
    }
    assert_eq!(html.matches("</script>").count(), html.matches("<script").count());
    assert_contains(&markdown, "````text\nthe command exited with code 1\na hit get nodes");
    assert_contains(&markdown, "\n```\n<img src=x>");

    let mut listed = desk.json("<u>/cells.json");
    listed["cells"][1]["row"] = "<b>|[a](b)\n# c".into();
    desk.folder.write("<u>/cells.json", listed.to_string());
    desk.run("report <u> --out again", "").exited(1);
    assert_contains(
        &desk.folder.read("again/report.md"),
        "| &#60;b&#62;&#124;&#91;a&#93;(b)&#92;n&#35; c | **failed** |",
    );
    assert_contains(&desk.folder.read("again/report.html"), "&lt;b&gt;|[a](b)\\n# c");
}

#[test]
fn a_journal_that_was_cut_off_opens_up_to_there() {
    let desk = Desk::new();
    desk.run("exec --plan slow.yaml --out out", "post first; post second").succeeded();
    let whole = desk.folder.read("out/journal.jsonl");
    desk.folder.write("out/journal.jsonl", &whole[..whole.find("second").unwrap()]);
    for path in ["out", "out/journal.jsonl"] {
        assert_contains(
            &desk.run(&format!("report {path} --out cut"), "").exited(4).stderr,
            "its journal ends before its verdict",
        );
        let html = desk.folder.read("cut/report.html");
        assert_contains(&html, &format!("{}/first", desk.namespace));
        assert_contains(&html, r#""unreadable":1"#);
    }
    let of_a_proxy: Vec<&str> = whole.lines().filter(|line| line.contains(r#""link""#)).collect();
    desk.folder.write("proxy.jsonl", of_a_proxy.join("\r\n"));
    assert_contains(&desk.run("report proxy.jsonl", "").succeeded().stdout, "1 recorded");
}

#[test]
fn what_is_no_run_is_refused() {
    let desk = Desk::new();
    desk.folder.write("later/cells.json", r#"{"v": 2, "cells": []}"#);
    desk.folder.write("outside/cells.json", r#"{"v": 1, "cells": [{"folder": "../.."}]}"#);
    desk.folder.write("torn/cells.json", r#"{"v": 1, "cel"#);
    for (path, cause) in [
        ("absent", "No such file"),
        ("tmp", "holds no run and no journal"),
        ("slow.yaml", "holds no journal record"),
        ("later", "reads version 1, not 2"),
        ("outside", "lies outside"),
        ("torn", "torn/cells.json: EOF"),
    ] {
        assert_contains(&desk.run(&format!("report {path}"), "").exited(2).stderr, cause);
    }
}

#[test]
fn saved_results_keep_opening() {
    let desk = Desk::new();
    desk.run(&format!("report {SAMPLES}/journal-v1.jsonl --out journal"), "").succeeded();
    assert_eq!(desk.verdicts("journal"), ["faulty passed"]);
    let merged = desk.run(&format!("report {SAMPLES}/results-v1 --out results"), "").exited(4);
    assert_eq!(desk.verdicts("results"), ["baseline passed", "dice[seed=1] failed", "dice[seed=2] could-not-run"]);
    assert_contains(&merged.stderr, "results-v1/shard-1-of-2/dice/seed-1/repro.yaml --lab -- COMMAND");
    assert_contains(&merged.stderr, "failed to create configmap");
}

#[test]
fn a_reproducer_is_shown_whole_and_a_gap_of_unknown_size_is_counted() {
    let desk = Desk::new();
    desk.run("matrix --plan failed-writes.yaml --out out", "post $KUBEFAULT_CELL").exited(1);
    let folder = desk.json("out/cells.json")["cells"][1]["folder"].as_str().unwrap().to_owned();
    let append = |name: &str, line: &str| {
        let file = format!("out/{folder}/{name}");
        desk.folder.write(&file, format!("{}{line}\n", desk.folder.read(&file)));
    };
    let long_line = format!("# {}", "1234, ".repeat(100));
    append("repro.yaml", &long_line);
    let mut gap: serde_json::Value =
        serde_json::from_str(desk.folder.read(&format!("out/{folder}/journal.jsonl")).lines().last().unwrap()).unwrap();
    (gap["type"], gap["records"]) = ("dropped".into(), 0.into());
    append("journal.jsonl", &gap.to_string());
    desk.run("report out --out again", "").exited(1);
    assert_contains(&desk.folder.read("again/report.html"), &long_line);
    assert_contains(&desk.folder.read("again/report.html"), r#""gaps":1"#);
}
