// freshq work orders --group billing --persistent -- node handler.mjs
import { createInterface } from "node:readline";

for await (const line of createInterface({ input: process.stdin })) {
  const { id, data } = JSON.parse(line);
  try {
    console.error("billed order", data.order.toString());
    console.log(JSON.stringify({ id, status: "completed" }));
  } catch (error) {
    console.log(JSON.stringify({ id, status: "failed", error: String(error) }));
  }
}
