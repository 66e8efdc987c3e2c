// The slice scroller. The node draws each slice with its overlays; neighbours are fetched ahead.

import { $, $$, post } from "./console.js";

const AHEAD = 6;
const MAX_KEPT = 400; // slices of about 150 kB
const WHEEL_PIXELS = 40; // a touchpad's many small steps add up to one slice
const DRAG_PIXELS = 5;
const SIDES = [256, 1280];

export class Viewer {
  edits = [];
  onPick = null; // while set, a click on the slice gives it { z, x, y }
  #pictures = new Map();
  #first = 0;
  #images = [];
  #z = 0;
  #direction = 1;
  #drawn = null;
  #ring = null;
  #isLoading = false;

  constructor(root) {
    this.root = root;
    this.canvas = $("canvas", root);
    this.slider = $("input[type=range]", root);
    this.window = $("[name=window]", root);
    this.slider.addEventListener("input", () => this.show(this.slider.valueAsNumber));
    $(".tools", root).addEventListener("change", () => this.show(this.#z));
    new ResizeObserver(() => this.show(this.#z)).observe(this.canvas);
    this.#followWheel();
    this.#followPointer();
  }

  get middle() {
    return this.#first + (this.#images.length >> 1);
  }

  note(text, isAlarm = false) {
    Object.assign($(".note", this.root), { textContent: text, className: isAlarm ? "note alarm" : "note" });
  }

  span(first, images) {
    [this.#first, this.#images] = [first, images];
    Object.assign(this.slider, { min: first, max: first + images.length - 1, disabled: false });
  }

  step(count) {
    this.show(this.#z + count);
  }

  // `ring` marks a place that has no outline of its own.
  jump(mark, ring = false) {
    this.#ring = ring ? mark : null;
    this.#drawn = null;
    this.show(mark.z);
  }

  show(z) {
    if (!this.#images.length) return;
    z = Math.max(this.#first, Math.min(z, this.#first + this.#images.length - 1));
    this.#direction = Math.sign(z - this.#z) || this.#direction;
    this.slider.value = this.#z = z;
    this.#load();
  }

  press(key) {
    const steps = { ArrowUp: 1, ArrowDown: -1, PageUp: 10, PageDown: -10 };
    const layers = $$("[name=layer]", this.root);
    const layer = layers.find((box) => box.dataset.key === key);
    const isBare = !layers.some((box) => box.checked);
    if (key === "w") this.window.selectedIndex = (this.window.selectedIndex + 1) % this.window.length;
    else if (key === "o") for (const box of layers) box.checked = isBare;
    else if (layer) layer.checked = !layer.checked;
    else if (!(key in steps)) return false;
    this.step(steps[key] ?? 0);
    return true;
  }

  #request(z) {
    const side = Math.max(SIDES[0], Math.min(this.canvas.clientWidth, SIDES[1]));
    const layers = $$("[name=layer]:checked", this.root).map((box) => box.value);
    const content = { z, side, layers, window: this.window.value, edits: this.edits };
    return { z, content, key: JSON.stringify(content) };
  }

  #nextMissing() {
    const offsets = Array.from({ length: AHEAD }, (_, n) => [n + 1, -(n >> 1) - 1]).flat();
    return offsets
      .map((offset) => this.#z + offset * this.#direction)
      .filter((z) => z - this.#first in this.#images)
      .map((z) => this.#request(z))
      .find(({ key }) => !this.#pictures.has(key));
  }

  // One request at a time, and always for what is wanted now: fast scrolling builds no queue.
  async #load() {
    if (this.#isLoading) return;
    this.#isLoading = true;
    try {
      for (;;) {
        const wanted = this.#request(this.#z);
        if (this.#drawn?.key !== wanted.key) {
          await this.#draw(wanted, await this.#fetch(wanted));
          continue;
        }
        const ahead = this.#nextMissing();
        if (!ahead) break;
        await this.#fetch(ahead);
      }
      if ($(".note.alarm", this.root)) this.note("");
    } catch (error) {
      this.note(error.message, true);
    }
    this.#isLoading = false;
  }

  async #fetch({ key, content }) {
    if (!this.#pictures.has(key)) {
      this.#pictures.set(key, await (await post(`${this.root.dataset.path}/slice`, content)).blob());
      if (this.#pictures.size > MAX_KEPT) this.#pictures.delete(this.#pictures.keys().next().value);
    }
    return this.#pictures.get(key);
  }

  async #draw(request, blob) {
    const bitmap = await createImageBitmap(blob);
    const side = (this.canvas.width = this.canvas.height = bitmap.width);
    const pen = this.canvas.getContext("2d");
    pen.drawImage(bitmap, 0, 0);
    bitmap.close();
    if (this.#ring?.z === request.z) {
      Object.assign(pen, { strokeStyle: "#ffc43d", lineWidth: 2 }).setLineDash([5, 5]);
      pen.arc(this.#ring.x * side, this.#ring.y * side, side / 18, 0, 2 * Math.PI);
      pen.stroke();
    }
    this.#drawn = request;
    this.canvas.dataset.z = request.z;
    $(".image", this.root).textContent = `Image ${this.#images[request.z - this.#first]}`;
  }

  #followWheel() {
    let travelled = 0;
    const turn = (event) => {
      if (event.ctrlKey) return; // the browser's zoom
      event.preventDefault();
      travelled += event.deltaY * (event.deltaMode ? WHEEL_PIXELS : 1);
      if (Math.abs(travelled) < WHEEL_PIXELS) return;
      this.step(-Math.sign(travelled));
      travelled = 0;
    };
    $(".stage", this.root).addEventListener("wheel", turn, { passive: false });
  }

  #followPointer() {
    let start;
    this.canvas.addEventListener("pointerdown", (event) => {
      if (event.button || this.onPick) return;
      start = { y: event.clientY, z: this.#z };
      this.canvas.setPointerCapture(event.pointerId);
    });
    this.canvas.addEventListener("pointermove", (event) => {
      if (!this.canvas.hasPointerCapture(event.pointerId)) return;
      this.show(start.z + Math.trunc((start.y - event.clientY) / DRAG_PIXELS));
    });
    this.canvas.addEventListener("click", (event) => {
      // On the slice that is seen, which need not yet be the one that was asked for.
      const side = this.canvas.clientWidth;
      if (this.#drawn) this.onPick?.({ z: this.#drawn.z, x: event.offsetX / side, y: event.offsetY / side });
    });
  }
}
