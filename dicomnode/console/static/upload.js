// Files, zips and whole folders, dropped or chosen, go to the node in one request.

import { $, $$, csrf, messageOf } from "./console.js";

const MB = 2 ** 20;
const dialog = $("#uploading");
const bar = $("progress", dialog);

function say(state, reasons = []) {
  $("h2", dialog).textContent = state;
  const items = reasons.map((text) => Object.assign(document.createElement("li"), { textContent: text }));
  $("ul", dialog).replaceChildren(...items);
  if (!dialog.open) dialog.showModal();
}

function stop(state, reasons) {
  bar.hidden = true;
  say(state, reasons);
}

async function filesOf(entry) {
  if (entry.isFile) return [await new Promise((...settle) => entry.file(...settle))];
  const reader = entry.createReader();
  const files = [];
  for (;;) {
    // Each call gives at most 100 entries.
    const batch = await new Promise((...settle) => reader.readEntries(...settle));
    if (!batch.length) return files;
    files.push(...(await Promise.all(batch.map(filesOf))).flat());
  }
}

function finish({ status, responseText }) {
  if (status === 401) return location.replace("/login?then=/upload");
  const answer = responseText.startsWith("{") ? JSON.parse(responseText) : {};
  if (status !== 200) return stop(messageOf(responseText), answer.reasons);
  const open = () => location.assign(answer.series.length === 1 ? `/series/${answer.series[0]}` : "/");
  if (!answer.refused) return open();
  stop(`Received ${answer.series.length} series. Files that could not be read: ${answer.refused}`, answer.reasons);
  dialog.onclose = open;
}

function send(files) {
  const limit = Number(dialog.dataset.maxMb);
  const size = files.reduce((sum, file) => sum + file.size, 0) / MB;
  if (!files.length) return stop("There are no files in this.");
  if (size > limit) return stop(`This is ${Math.ceil(size)} MB, and an upload may have ${limit} MB.`);
  const form = new FormData();
  for (const file of files) form.append("files", file, file.name);
  const request = new XMLHttpRequest(); // fetch cannot tell its progress
  request.open("POST", "/upload");
  request.setRequestHeader("X-CSRF-Token", csrf);
  request.upload.onprogress = ({ loaded, total }) => (bar.value = loaded / total);
  request.upload.onload = () => {
    bar.removeAttribute("value");
    say("Reading the files…");
  };
  request.onload = () => finish(request);
  request.onerror = () => stop("The upload was cut off. Try again.");
  dialog.onclose = () => request.abort();
  Object.assign(bar, { hidden: false, value: 0 });
  say(`Sending ${size.toFixed(1)} MB…`);
  request.send(form);
}

for (const input of $$("input[type=file]")) {
  input.addEventListener("change", () => {
    send([...input.files]);
    input.value = "";
  });
}

document.addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dragging");
});
document.addEventListener("dragleave", () => document.body.classList.remove("dragging"));
document.addEventListener("drop", async (event) => {
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  if (!items.length) return;
  event.preventDefault();
  document.body.classList.remove("dragging");
  if (dialog.open && !bar.hidden) return; // one upload at a time
  const found = items.map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry ? filesOf(entry) : item.getAsFile();
  });
  await Promise.all(found).then((files) => send(files.flat()), () => stop("The browser cannot read this."));
});
