//! The status page, in a real browser.

use sluicegate_lab::{Browser, install::did_not_run};

use crate::support::*;

const HOSTILE: &str = "<img/src=\"x\"/onerror=window.pwned=1>";

#[test]
fn the_page_shows_holds_as_text_and_works_by_keyboard_in_both_themes() -> anyhow::Result<()> {
    let mut browser = match Browser::start() {
        Ok(browser) => browser,
        Err(why) => {
            did_not_run(&why);
            return Ok(());
        }
    };
    let case = Case::shared();
    let supervisor = case.supervise().with_api_token().args(&["--api-private"]).serving();
    let id = format!("{}{HOSTILE}", case.name);
    let job = |version| case.job(version).count(1).manual().set("ID", id.clone());
    case.deploy(&job(1));
    case.submit(&job(2).sick().env("VERSION", HOSTILE));

    browser.call("Page.navigate", json!({"url": supervisor.url}))?;
    browser.shows("API token")?;
    browser.press("Tab")?;
    browser.call("Input.insertText", json!({"text": TOKEN}))?;
    browser.press("Enter")?;
    for text in [&id, &format!("Output: version {HOSTILE}"), "Held: ", "the hold expires in", "succeeded"] {
        browser.shows(text)?;
    }
    assert_eq!(
        browser.evaluate("[window.pwned ?? 0, document.images.length, localStorage.length]")?,
        json!([0, 0, 0])
    );
    let bar = browser.evaluate("document.querySelector('#live .bar').ariaLabel")?;
    assert!(bar.as_str().unwrap().contains("failing "), "{bar}");

    browser.press("Tab")?;
    browser.press("Enter")?;
    let approve = format!("sluicegate approve '{id}' --reason TEXT");
    assert_eq!(browser.evaluate("getSelection().toString()")?, approve);
    let polls = "performance.getEntriesByType('resource').length";
    let before = browser.evaluate(polls)?.as_u64().unwrap();
    eventually("a refresh", || browser.evaluate(polls).unwrap().as_u64().unwrap() > before + 2);
    assert_eq!(browser.evaluate("document.activeElement.ariaLabel")?, format!("Copy {approve}"));
    for key in ["Tab", "Tab", "Tab", "Enter"] {
        browser.press(key)?;
    }
    assert_eq!(browser.evaluate("document.querySelector('details').open")?, true);

    let mut background = |theme: &str| {
        browser.call(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": theme}]}),
        )?;
        browser.evaluate("getComputedStyle(document.body).backgroundColor")
    };
    assert_ne!(background("light")?, background("dark")?);
    let foreign =
        "performance.getEntriesByType('resource').filter(r => !r.name.startsWith(location.origin)).length";
    assert_eq!(browser.evaluate(foreign)?, 0);
    Ok(())
}
