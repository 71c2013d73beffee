// A group's side of an Exchange. The call is counted, but not as started, so the frames that do not
// complete it wait among the early ones, where an Operation would find them.
#include "lib/engine/engine.hpp"

namespace meshccl::engine {

// Null if the call cannot be an exchange now.
const std::shared_ptr<const Recipe>* Group::exchange_recipe(const Arguments& arguments) {
  const bool suits = arguments.collective == Collective::Barrier ||
                     (arguments.collective == Collective::AllReduce &&
                      arguments.reduction.op != ReduceOp::PreMulSum);
  if (!suits || !is_idle() || error_) return nullptr;
  PlanCache* cache = plans(arguments).get();
  const std::shared_ptr<const Recipe>* recipe = cache ? cache->recipe(arguments) : nullptr;
  if (recipe == nullptr || !(*recipe)->is_exchange) return nullptr;
  for (const Recipe::Target& target : (*recipe)->exchange_targets()) {
    if (!has_credit(target.member, calls_)) return nullptr;
  }
  return recipe;
}

bool Group::begin_exchange(const Arguments& arguments) {
  const std::shared_ptr<const Recipe>* recipe = exchange_recipe(arguments);
  if (recipe != nullptr) open_exchange(*recipe, arguments);
  return recipe != nullptr;
}

Operation& Group::submit_exchange(const std::shared_ptr<const Recipe>& recipe,
                                  const Arguments& arguments) {
  CollectiveOperation& operation = engine_.new_collective(*this, arguments);
  open_exchange(recipe, operation.arguments);
  operation.bulk = false;
  operation.number = exchange_.number;
  operation.signature = exchange_.signature;
  engine_.note_submitted(operation);
  exchanger_ = &operation;
  if (!is_exchanging()) end_exchanger();
  return operation;
}

void Group::open_exchange(const std::shared_ptr<const Recipe>& recipe, const Arguments& arguments) {
  exchange_.begin(recipe, arguments, calls_);
  for (const Recipe::Target& target : recipe->exchange_targets()) {
    transport::FrameHeader data = header(FrameKind::Data);
    data.length = static_cast<std::uint32_t>(arguments.input_bytes);
    data.step = target.step;
    data.operation = static_cast<std::uint32_t>(calls_);
    data.count = exchange_.signature.count;
    data.signature = exchange_.signature.bits;
    engine_.mesh().send(*target.channel, data, arguments.input);
    note_told(target.member, calls_);
  }
  count_call(exchange_.signature);
  exchange_.await(self_, size());
  for (const EarlyFrame& early : early_) {
    const int member = member_of_[early.header.source];
    if (exchange_.expects(early.header, member) && exchange_.take(member, early.payload.get())) {
      return finish_exchange();
    }
  }
}

void Group::deliver_early(const transport::FrameHeader& header, int member,
                          const std::byte* payload) {
  const bool expected = exchange_.expects(header, member);
  if (expected && exchange_.lacks_one()) {
    exchange_.take(member, payload);
    return finish_exchange();
  }
  early_.push_back(keep(header, payload));
  if (expected) exchange_.take(member, early_.back().payload.get());
}

void Group::finish_exchange() {
  exchange_.fold();
  exchange_.end();
  ++started_calls_;
  if (exchanger_ != nullptr) end_exchanger();
  if (early_.empty()) return;
  std::erase_if(early_, [&](const EarlyFrame& early) {
    return early.header.operation == static_cast<std::uint32_t>(exchange_.number);
  });
}

void Group::end_exchanger() {
  Operation& operation = *std::exchange(exchanger_, nullptr);
  exchange_.end();
  if (error_) operation.error = error_;
  engine_.note_done(operation);
  operation.group = nullptr;
}

Operation* Group::leave_exchange() {
  if (!exchange_.is_open()) return nullptr;
  if (error_) {
    exchange_.end();
    throw Error(*error_);
  }
  CollectiveOperation& operation = engine_.new_collective(*this, exchange_.arguments());
  operation.bulk = false;
  engine_.note_submitted(operation);
  hand_over(operation);
  return &operation;
}

void Group::hand_over(CollectiveOperation& operation) {
  // Only a call with blocks of differing sizes needs more than its arguments.
  operation.prepare({}, exchange_.recipe(), exchange_.number);
  operation.inputs_sent = true;
  exchange_.end();
  exchanger_ = nullptr;
  enlist(operation);
}

}  // namespace meshccl::engine
