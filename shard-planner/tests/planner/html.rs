//! Reports for a browser, and names that try to be more than text.

use crate::{Folder, config, tenants};

fn page(folder: &Folder, arguments: &str) -> String {
    folder.text(&format!("{arguments} --html report.html"));
    std::fs::read_to_string(folder.0.path().join("report.html")).expect("a report")
}

#[test]
fn every_command_writes_one_file_with_its_plots() {
    let folder = Folder::new().with("iris.toml", config(&[4, 4], &tenants(1)));
    let commands = [
        ("odds --layers 200 --workers 128", 2),
        ("odds --workers 1 --shard-size 1 --bad-tenants 0", 2),
        ("recommend --tenants 50 --peak-load 9 --worker-capacity 1 --risk 1%", 2),
        ("audit", 3),
        ("diff iris.toml iris.toml", 1),
    ];
    for (arguments, plots) in commands {
        let page = page(&folder, arguments);
        assert_eq!(page.matches("<svg").count(), plots, "{arguments}");
        for absent in ["src=", "href=", "<script", "NaN", crate::SEED] {
            assert!(!page.contains(absent), "{arguments} has {absent}");
        }
    }
}

#[test]
fn tenant_names_stay_text() {
    let names = "[tenants.\"</td><script>alert(1)</script>\"]\n[tenants.\"a&amp;b\"]\n";
    let folder =
        Folder::new().with("iris.toml", config(&[3], names)).with("new.toml", config(&[90], names));
    for arguments in ["audit", "diff iris.toml new.toml"] {
        let page = page(&folder, arguments);
        assert!(page.contains("&lt;/td&gt;&lt;script&gt;alert(1)") && page.contains("a&amp;amp;b"));
        assert!(!page.contains("<script"));
    }
}

#[test]
fn control_characters_do_not_reach_the_terminal() {
    let folder = Folder::new()
        .with("\x1b[2J.toml", config(&[4], &tenants(2)))
        .with("names.csv", "tenant,traffic\nt0,1\n\x1b[2J\u{9b}x,2\n")
        .with("headings.csv", "tenant,\x1b[2J,b\nt0,1,2\n");
    for traffic in ["names.csv", "headings.csv"] {
        let run = folder.run(&format!("audit --config \x1b[2J.toml --traffic {traffic}"));
        assert!(run.stderr.contains("\\u{1b}[2j"), "{}", run.stderr);
        assert!((run.stdout + &run.stderr).chars().all(|c| c == '\n' || !c.is_control()));
    }
}
