// A case with findings: jumping to nodes, and the review. Nothing is stored before "Save".

import { $, $$, fill, post, toast } from "./console.js";
import { Viewer } from "./viewer.js";

const findings = $("#findings");
const viewer = $("#viewer") && new Viewer($("#viewer"));
const path = viewer?.root.dataset.path;
const draftKey = `edits:${$("main").dataset.shows}`; // outlives a reload and a new sign-in
let marks = {};
let selected = null;
let queue = Promise.resolve();

function select(id) {
  selected = id in marks ? id : null;
  for (const row of $$("[data-mark]")) row.ariaCurrent = row.dataset.mark === selected ? "true" : null;
}

function jumpTo(id) {
  select(id);
  if (selected) viewer.jump(marks[id], id.startsWith("lost"));
}

function jumpBy(step) {
  const ids = Object.keys(marks);
  if (!ids.length) return;
  jumpTo(ids.at((ids.indexOf(selected) + step) % ids.length));
  $(`[data-mark="${selected}"]`).scrollIntoView({ block: "nearest" });
}

async function preview(edits) {
  const answer = await (await post(`${path}/preview`, { edits })).json();
  if (edits.length || viewer.edits.length) fill(findings, answer.html);
  viewer.edits = edits;
  viewer.span(answer.first, answer.images);
  marks = answer.marks;
  sessionStorage.setItem(draftKey, JSON.stringify(edits));
  select(selected);
  viewer.step(0);
}

// Edits wait their turn, and each builds on the last that the node accepted.
function change(revised, afterwards = () => {}) {
  queue = queue.then(async () => {
    findings.ariaBusy = "true";
    try {
      await preview(await revised(viewer.edits));
      afterwards();
    } catch (error) {
      toast(error.message, true);
      for (const option of $$("select[data-edit] option")) option.selected = option.defaultSelected;
    }
    findings.ariaBusy = "false";
  });
}

function append(edit) {
  const isReplaced = (old) => old.kind === edit.kind && old.id === edit.id;
  change((edits) => [...edits.filter((old) => !isReplaced(old)), edit]);
}

function setAdding(isOn) {
  $("#add").ariaPressed = String(isOn);
  viewer.root.classList.toggle("adding", isOn);
  viewer.note(isOn ? "Click the middle of the missed node. Esc cancels." : "");
  viewer.onPick = isOn ? addNode : null;
}

function addNode(click) {
  setAdding(false);
  const withNode = async (edits) => {
    const { lps_mm } = await (await post(`${path}/point`, click)).json();
    return [...edits, { kind: "add_node", seed_lps_mm: lps_mm }];
  };
  change(withNode, () => {
    jumpTo(String(Math.max(...Object.keys(marks).filter(Number))));
    $(`[data-mark="${selected}"]`).scrollIntoView({ block: "nearest" });
  });
}

async function save(button) {
  button.disabled = true;
  try {
    await post(`${path}/review`, { edits: viewer.edits });
    sessionStorage.removeItem(draftKey);
    location.replace(path.split("/revisions")[0]);
  } catch (error) {
    const text = `Not saved. ${error.message}`;
    Object.assign($("#confirm [role=alert]"), { textContent: text, hidden: false });
    button.disabled = false;
  }
}

function onClick({ target }) {
  const { edit, undo } = target.dataset;
  if (target.closest("select")) return;
  if (edit) append(JSON.parse(edit));
  else if (undo) {
    const undone = viewer.edits[undo];
    change((edits) => edits.filter((each) => each !== undone));
  } else if (target.id === "discard") change(() => []);
  else if (target.id === "finish") queue.then(() => $("#confirm").showModal());
  else if (target.id === "save") save(target);
  else if (target.closest("[data-mark]")) jumpTo(target.closest("[data-mark]").dataset.mark);
}

function onKey(event) {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if ($("dialog[open]") || event.altKey || event.target.matches("#findings select")) return;
  if (event.ctrlKey || event.metaKey) {
    if (key === "z" && viewer.edits.length) change((edits) => edits.slice(0, -1));
  } else if (key === "j" || key === "k") jumpBy(key === "j" ? 1 : -1);
  else if (key === "a") $("#add")?.click();
  else if (key === "Escape" && viewer.onPick) setAdding(false);
  else if (viewer.press(key)) event.preventDefault();
}

async function open() {
  const kept = $("#add") ? JSON.parse(sessionStorage.getItem(draftKey) ?? "[]") : [];
  await preview(kept).catch((error) => (kept.length ? preview([]) : Promise.reject(error)));
  viewer.note("");
  const first = selected ?? Object.keys(marks)[0];
  if (first) jumpTo(first);
  else viewer.show(viewer.middle);
}

if (viewer) {
  findings.addEventListener("click", onClick);
  findings.addEventListener("change", ({ target }) => {
    if (!target.dataset.edit) return;
    target.blur(); // or the arrow keys, meant for the slices, would change it again
    append({ ...JSON.parse(target.dataset.edit), [target.name]: target.value || null });
  });
  findings.addEventListener("submit", (event) => {
    if (!event.target.closest("#targets")) return;
    event.preventDefault();
    const form = new FormData(event.target);
    const ids = form.getAll("ids").map(Number);
    append({ kind: "choose_targets", ids, prior_is_baseline: form.get("baseline") === "prior" });
  });
  document.addEventListener("keydown", onKey);
  $("#add")?.addEventListener("click", () => setAdding(!viewer.onPick));
  queue = open().catch((error) => viewer.note(`The scan cannot be shown. ${error.message}`, true));
}
