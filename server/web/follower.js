// Keeps the end of the transcript in view as it grows, unless the user has scrolled up to read.
import { by_id } from "./dom.js";

const near_pixels = 32;

export class Follower {
  #scroller = by_id("scroller");
  #button = by_id("to-end");
  #following = true;
  #last_top = 0;

  constructor() {
    this.#scroller.addEventListener("scroll", () => this.#look());
    this.#button.addEventListener("click", () => this.follow());
    const observer = new ResizeObserver(() => (this.#following ? this.follow() : this.#look()));
    for (const box of [this.#scroller, by_id("turns")]) observer.observe(box);
  }

  follow() {
    this.#following = true;
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
    this.#look();
  }

  /** For when the user opens something, whose start should stay where it is. */
  pause() {
    this.#following = false;
  }

  #look() {
    const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
    const below = scrollHeight - clientHeight - scrollTop;
    if (below < 2 || (below < near_pixels && scrollTop > this.#last_top)) this.#following = true;
    else if (scrollTop < this.#last_top) this.#following = false;
    this.#last_top = scrollTop;
    this.#button.hidden = this.#following || below < near_pixels;
  }
}
